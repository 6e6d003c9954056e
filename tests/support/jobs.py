"""Helpers for the tests that write a job's files and check what is read from them."""

import json
from pathlib import Path

import pytest
from hypothesis import strategies as st

import envdoctor
from envdoctor.model.job import spell
from envdoctor.sources.reader import read_texts

# The keys and values of random configs.
KEYS = st.sampled_from(
    [
        *("distributed_type", "mixed_precision", "num_processes", "num_machines", "gpu_ids", "fsdp", "fsdp_config"),
        *("deepspeed", "deepspeed_config", "zero_optimization", "stage", "bf16", "fp16", "enabled", "base_model"),
        *("adapter", "model_name_or_path", "use_peft", "peft_method", "quantization", "quantization_bit", "model"),
        *("_component_", "dtype", "device_map", "attn_implementation", "gradient_accumulation_steps", "lora_r"),
        *("model_type", "quantization_config", "hidden_size", "finetuning_type", "config", "nproc_per_node"),
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, False, -1, 0, 2, 0.5, "", "auto", "no", "FSDP", "DEEPSPEED", "lora", "$x", "a/b"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)

LLAMA = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 99}
LLAMA |= {"num_attention_heads": 4}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    """Writes a file, and returns its name."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def check(*pasted, **options):
    """Checks a job against a paste of torch and these further lines."""
    return envdoctor.check(from_=write("freeze.txt", "\n".join(["torch==2.3.1", *pasted])), **options)


def write_model(folder="model", tokenizer=None, **config):
    """Writes the folder of a tiny model without weights, and returns its name."""
    write(f"{folder}/config.json", json.dumps(LLAMA | config))
    write(f"{folder}/tokenizer_config.json", json.dumps({"tokenizer_class": tokenizer}))
    return folder


def check_live(**options):
    """Checks a job against the installed accelerate and transformers, without probes."""
    return envdoctor.check(no_probes=True, **options)


def holds(answer, facts):
    """Asserts that the job has these facts, given as key=value words. A value of ? is an unknown fact."""
    expected = dict(word.split("=") for word in facts.split())
    found = {key: spell(answer.job.get(key, "?")) for key in expected}
    assert found == expected, f"expected {expected}, found {found}"


def stands(answer, facts):
    """Like `holds`, but a fact that is only assumed must be written with a ~ after it."""
    expected = dict(word.split("=") for word in facts.split())
    found = {key: spell(answer.job.get(key, "?")) + ("~" if key in answer.job_assumed else "") for key in expected}
    assert found == expected, f"expected {expected}, found {found}"


def gaps(answer):
    """All that was left unchecked, as one text."""
    return "\n".join(answer.unchecked)


def troubles(answer):
    """The severity of each error and warning, by id."""
    return {finding.id: finding.severity for finding in answer.findings if finding.severity != "info"}


def environment_in(texts):
    """The environment and the job of pastes, each given as its text and its name."""
    pasted = read_texts(texts)
    return pasted.environment, pasted.job
