"""Generating with a toy, and merging an adapter into it."""

from files import TOKENS, failure_of
from peft import LoraConfig, get_peft_model
from scenarios import scenario
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

model, tokenizer = AutoModelForCausalLM.from_pretrained("small"), AutoTokenizer.from_pretrained("small")


@scenario
def new_tokens():
    ways = {"greedy": {}, "beams": {"num_beams": 2}, "at_least": {"min_new_tokens": 100}}
    return {name: model.generate(TOKENS, max_new_tokens=500, **way).shape[1] - 8 for name, way in ways.items()}


@scenario
def sampled_ids():
    ids = model.generate(TOKENS, max_new_tokens=9, do_sample=True, top_k=0, num_return_sequences=50)[:, 8:]
    return [ids.min().item(), ids.max().item()]


@scenario
def bad_argument():
    return failure_of(model.generate, TOKENS, max_new_tokenz=5)[0]


@scenario
def through_a_pipeline():
    return len(pipeline("text-generation", "small")("ab", max_new_tokens=99)[0]["generated_text"])


@scenario
def merged():
    return type(get_peft_model(model, LoraConfig(target_modules=["q_proj"])).merge_and_unload()).__name__
