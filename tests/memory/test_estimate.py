"""The memory arithmetic, against the tensors of a real training step."""

import json
import subprocess
import sys
from importlib.metadata import version

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.jobs.model_shape import parameter_count
from envdoctor.memory.estimate import estimate_memory
from tests.support.cli import DATA
from tests.support.memory import (
    BILLION,
    JOB_FACTS,
    MACHINES,
    SMALL_LLAMA,
    gpus,
    job,
    with_packages,
)


@given(MACHINES, JOB_FACTS, st.integers(1, 100 * BILLION))
def test_a_larger_model_never_needs_less(environment, facts, more):
    larger = facts | {"parameters": facts["parameters"] + more}
    before, after = (estimate_memory(environment, job(sized), typical_overheads=False) for sized in (facts, larger))
    assert after.gpu >= before.gpu
    assert after.host >= before.host


STEP = {"peft": "none", "weights_dtype": "fp32", "batch_size": 2, "sequence_length": 64}
RUNS = {
    "full fp32": STEP,
    "full bf16": STEP | {"weights_dtype": "bf16"},
    "eager attention": STEP | {"attention": "eager"},
    "8-bit optimizer": STEP | {"optimizer": "adamw_bnb_8bit"},
    "LoRA": STEP | {"peft": "lora", "weights_dtype": "bf16"},
    "4-bit LoRA": STEP | {"peft": "lora", "weights_dtype": "bf16", "quantization": "4bit"},
    "large vocabulary": STEP | {"peft": "lora"},
    "large vocabulary, checkpointing": STEP | {"peft": "lora", "gradient_checkpointing": True},
    "4-bit mixture": STEP | {"peft": "lora", "quantization": "4bit"},
}
SMALL_MIXTURE = SMALL_LLAMA | {
    "model_type": "qwen3_moe", "head_dim": 64, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 352,
}  # fmt: skip
CONFIGS = dict.fromkeys(RUNS, SMALL_LLAMA) | {"4-bit mixture": SMALL_MIXTURE}
CONFIGS |= {name: SMALL_LLAMA | {"vocab_size": 16_000} for name in RUNS if name.startswith("large vocabulary")}


@pytest.fixture(scope="module")
def measured():
    request = json.dumps({"lora_rank": 16, "jobs": {name: (CONFIGS[name], RUNS[name]) for name in RUNS}})
    done = subprocess.run([sys.executable, DATA / "measure_memory.py"], input=request, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", RUNS)
def test_agreement_with_a_real_step(measured, name):
    described = job(RUNS[name] | {"parameters": parameter_count(CONFIGS[name])}, CONFIGS[name], lora_rank=16)
    estimate = estimate_memory(
        with_packages(gpus(40), transformers=version("transformers")), described, typical_overheads=True
    )
    static, activations = estimate.gpu / measured[name]["static"], estimate.activations / measured[name]["activations"]
    print(f"{name}: calculated / measured is {static:.3f} static, {activations:.3f} activations")
    assert 0.95 <= static <= 1
    assert 0.9 <= activations <= 1.1
