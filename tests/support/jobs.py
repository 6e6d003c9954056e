"""What the tests of the job readers share."""

from pathlib import Path

import pytest
from hypothesis import strategies as st

import envdoctor
from envdoctor.model.job import spell
from envdoctor.sources.reader import pasted_in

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


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def check(*pasted, **options):
    return envdoctor.check(from_=write("freeze.txt", "\n".join(["torch==2.3.1", *pasted])), **options)


def holds(answer, facts):
    """`facts` is key=value words; a value of ? is an unknown fact."""
    expected = dict(each.split("=") for each in facts.split())
    found = {key: spell(answer.job.get(key, "?")) for key in expected}
    assert found == expected, found


def stands(answer, facts):
    """Like `holds`, but a fact that is only assumed must be written with a ~ after it."""
    expected = dict(each.split("=") for each in facts.split())
    found = {key: spell(answer.job.get(key, "?")) + ("~" if key in answer.job_assumed else "") for key in expected}
    assert found == expected, found


def gaps(answer):
    return "\n".join(answer.unchecked)


def troubles(answer):
    return {each.id: each.severity for each in answer.findings if each.severity != "info"}


def environment_in(texts):
    """The environment and the job of pastes, each given as its text and its name."""
    pasted = pasted_in(texts)
    return pasted.environment, pasted.job
