"""Layers and saved state that were made for the real model, and meet the toy."""

import torch
from envdoctor_probes.dryrun.models import registry
from files import TOKENS, age, failure_of, real_state
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from scenarios import scenario
from torch import nn
from transformers import AutoModelForCausalLM

load = AutoModelForCausalLM.from_pretrained
LORA = {"r": 64, "target_modules": ["up_proj"], "task_type": "CAUSAL_LM"}  # a rank that equals the toy's width


def write_adapter(folder, width):
    LoraConfig(**LORA, base_model_name_or_path="small").save_pretrained(folder)
    state = {
        f"base_model.model.model.layers.{layer}.mlp.up_proj.lora_{side}.weight": torch.full(shape, 0.5)
        for layer in range(4)
        for side, shape in {"A": (64, width), "B": (512, 64)}.items()
    }
    save_file(state, f"{folder}/adapter_model.safetensors", {"format": "pt"})
    return age(folder)


def first_lora_value(model):
    return next(tensor for name, tensor in model.named_parameters() if "lora_B" in name)[0, 0].item()


@scenario
def heads():
    states = load("small").model(TOKENS)[0]
    joined = torch.cat([states, states, torch.ones(1, 8, 5)], -1)
    return {
        "linear": failure_of(nn.Linear(256, 1), states),
        "joined": failure_of(nn.Linear(2 * 256 + 5, 1), joined),
        "normed": failure_of(nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 1)), states),
        "recurrent": failure_of(nn.LSTM(256, 4), states),
        "too_wide": failure_of(nn.Linear(300, 1), states),
        "doubled": failure_of(nn.Linear(2 * 256, 1), states),
    }


@scenario
def state_dicts():
    model = load("small")
    model.load_state_dict(real_state())
    wrong = {**real_state(), "lm_head.weight": torch.ones(320, 300)}
    return {"value": model.lm_head.weight[0, 0].item(), "wrong": failure_of(model.load_state_dict, wrong)}


@scenario
def lazy_layer():
    layer = nn.LazyLinear(2)
    layer.load_state_dict(nn.Linear(3, 2).state_dict())
    return list(layer.weight.shape)


@scenario
def adapters():
    folder, native = write_adapter("adapter", 256), load("small")
    native.load_adapter(folder)
    return {
        "peft": first_lora_value(PeftModel.from_pretrained(load("small"), folder)),
        "load_adapter": first_lora_value(native),
        "by_name": first_lora_value(load(folder)),
        "wrong": failure_of(PeftModel.from_pretrained, load("small"), write_adapter("other-adapter", 300)),
    }


@scenario
def size_of_an_adapter():
    elements = registry.real_elements(get_peft_model(load("small"), LoraConfig(**LORA)))
    return sum(count for name, count in elements.items() if "lora_" in name)


@scenario
def optimizer_state():
    real = nn.Linear(256, 320, bias=False)
    earlier = torch.optim.AdamW(real.parameters(), lr=0.25)
    real(torch.ones(256)).sum().backward()
    earlier.step()
    head = load("small").lm_head
    optimizer = torch.optim.AdamW(head.parameters())
    optimizer.load_state_dict(earlier.state_dict())
    head(torch.ones(64)).sum().backward()
    optimizer.step()
    return optimizer.param_groups[0]["lr"]


@scenario
def resized():
    model = load("small")
    model.resize_token_embeddings(330)
    return registry.real_shapes(model)["lm_head.weight"]
