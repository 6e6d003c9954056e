"""Ways to load and build a model."""

import importlib.util
import os
from pathlib import Path

import torch
import transformers
from envdoctor_probes.dryrun.models import registry
from files import TOKENS, age, copy_of_small, failure_of, real_state
from safetensors.torch import save_file
from scenarios import scenario
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

load = AutoModelForCausalLM.from_pretrained


def is_same(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@scenario
def large():
    model = load("large", torch_dtype="auto")
    real = registry.real_models(model)[""]
    return {
        "width": model.config.hidden_size,
        "layers": len(model.model.layers),
        "vocabulary": model.lm_head.out_features,
        "dtype": model.dtype,
        "name": model.name_or_path,
        "real": [real.config.hidden_size, real.parameters, sum(registry.real_elements(model).values())],
    }


@scenario
def same_each_time():
    torch.manual_seed(1)
    first, state = load("small"), torch.manual_seed(2).get_state()
    return [is_same(first, load("small")), torch.equal(state, torch.get_rng_state())]


@scenario
def new_head():
    model, info = AutoModelForSequenceClassification.from_pretrained("small", num_labels=3, output_loading_info=True)
    return [sorted(info["missing_keys"]), sorted(registry.real_models(model)[""].missing), model.score.out_features]


@scenario
def base_model():
    return sorted(AutoModel.from_pretrained("small", output_loading_info=True)[1]["missing_keys"])


@scenario
def other_label_count():
    folder = copy_of_small("classifier", weights=False)
    save_file({**real_state(), "score.weight": torch.ones(2, 256)}, f"{folder}/model.safetensors", {"format": "pt"})
    classifier = AutoModelForSequenceClassification.from_pretrained
    return {
        "refused": failure_of(classifier, age(folder), num_labels=5),
        "ignored": classifier(folder, num_labels=5, ignore_mismatched_sizes=True).score.out_features,
    }


@scenario
def formats():
    torch.save(real_state(), copy_of_small("zipped", weights=False) + "/pytorch_model.bin")
    legacy = copy_of_small("legacy", weights=False) + "/pytorch_model.bin"
    torch.save(real_state(), legacy, _use_new_zipfile_serialization=False)
    Path(copy_of_small("nested/inner"), "model.safetensors").rename("nested/inner/model.fp16.safetensors")
    loaded = {
        "zipped": load(age("zipped"), output_loading_info=True),
        "legacy": load(age("legacy"), output_loading_info=True),
        "sharded": load("hub/sharded", output_loading_info=True),
        "variant": load("nested", subfolder="inner", variant="fp16", output_loading_info=True),
        "device_map": load("small", device_map="cpu", output_loading_info=True),
        "config": load("small", config=AutoConfig.from_pretrained("small"), output_loading_info=True),
    }
    return {name: [model.config.hidden_size, len(info["missing_keys"])] for name, (model, info) in loaded.items()}


@scenario
def broken():
    os.truncate(copy_of_small("truncated") + "/model.safetensors", 2**20)
    return {
        "no_weights": failure_of(load, copy_of_small("empty", weights=False))[0],
        "truncated": failure_of(load, age("truncated"))[0],
        "lost_shard": failure_of(load, "hub/lost-shard")[0],
        "keyword": failure_of(load, "small", lod_in_4bit=True)[0],
    }


@scenario
def saved_and_reloaded():
    model = load("small")
    model.lm_head.weight.data.fill_(3)
    model.save_pretrained("saved")
    again = load("saved")
    with_real_config = load("saved", config=AutoConfig.from_pretrained("small"))
    return [is_same(model, again), is_same(model, with_real_config), registry.real_models(again)[""].config.hidden_size]


@scenario
def from_config():
    configs = [AutoConfig.from_pretrained(name) for name in ("large", "small")]
    return [AutoModelForCausalLM.from_config(config).lm_head.in_features for config in configs]


@scenario
def own_classes():
    class Scorer(transformers.LlamaPreTrainedModel):
        def __init__(self, config, scores):
            super().__init__(config)
            self.model = transformers.LlamaModel(config)
            self.head = torch.nn.Linear(config.hidden_size, scores)
            self.post_init()

    class Wrapper(transformers.LlamaPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.inner = AutoModel.from_pretrained("small")
            self.head = torch.nn.Linear(config.hidden_size, 2)

    scorer, wrapper = Scorer.from_pretrained("large", scores=7), Wrapper(AutoConfig.from_pretrained("small"))
    return [list(scorer.head.weight.shape), list(wrapper.head(wrapper.inner(TOKENS)[0]).shape)]


@scenario
def remote_code():
    folder = copy_of_small("remote", auto_map={"AutoModelForCausalLM": "modeling.Remote"})
    source = "from transformers import LlamaForCausalLM\nclass Remote(LlamaForCausalLM): pass\n"
    Path(folder, "modeling.py").write_text(source)
    model = load(folder, trust_remote_code=True)
    return [type(model).__name__, model.config.hidden_size]


@scenario
def unshrinkable():
    class Rigid(transformers.LlamaForCausalLM):
        def __init__(self, config):
            assert config.hidden_size >= 256
            assert config.intermediate_size > config.hidden_size
            super().__init__(config)

    try:
        Rigid.from_pretrained("large")
    except BaseException as error:
        return [Rigid.from_pretrained("small").config.hidden_size, type(error).__name__]
    return None


@scenario
def quantized():
    if not importlib.util.find_spec("bitsandbytes"):
        return None
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    stored = copy_of_small("packed", weights=False, quantization_config=settings.to_dict())
    state = {
        name: torch.zeros(tensor.numel() // 2, 1, dtype=torch.uint8) if "_proj" in name else tensor
        for name, tensor in real_state().items()
    }
    save_file(state, f"{stored}/model.safetensors", {"format": "pt"})
    models = [load("small", quantization_config=settings, device_map="cpu"), load(age(stored), device_map="cpu")]
    return [
        [
            type(model.model.layers[0].mlp.up_proj).__name__,
            registry.real_elements(model)["model.layers.0.mlp.up_proj.weight"],
            bool(model(TOKENS).logits.isfinite().all()),
        ]
        for model in models
    ]
