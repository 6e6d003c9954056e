"""Models on a Hub, none of whose weights are in the cache."""

import shutil

import torch
from files import copy_of_small, failure_of, real_state
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors.torch import load_file
from scenarios import scenario
from transformers import AutoModelForCausalLM

load = AutoModelForCausalLM.from_pretrained


@scenario
def from_the_hub():
    torch.save(real_state(), copy_of_small("hub/pickled", weights=False) + "/pytorch_model.bin")
    loaded = {name: load(f"org/{name}", output_loading_info=True) for name in ("large", "sharded", "pickled")}
    return {
        name: [model.name_or_path, model.config.hidden_size, len(info["missing_keys"])]
        for name, (model, info) in loaded.items()
    }


@scenario
def snapshots():
    shutil.copytree("small", "hub/snapshot")
    folders = [snapshot_download("org/snapshot"), snapshot_download("org/snapshot", local_dir="fetched")]
    return [load(folder).config.hidden_size for folder in folders]


@scenario
def single_file():
    shutil.copytree("small", "hub/single")
    model = load("small")
    before = model.lm_head.weight.clone()
    model.load_state_dict(load_file(hf_hub_download("org/single", "model.safetensors")))
    return torch.equal(before, model.lm_head.weight)


@scenario
def unavailable():
    shutil.copytree("small", "hub/uncached")
    hf_hub_download("org/uncached", "config.json")
    return {
        "absent": failure_of(load, "org/absent")[0],
        "gated": failure_of(load, "org/gated")[0],
        "lost_shard": failure_of(load, "org/lost-shard")[0],
        "offline": failure_of(load, "org/uncached", local_files_only=True)[0],
    }
