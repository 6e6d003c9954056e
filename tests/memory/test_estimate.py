"""Will it fit? The arithmetic against real tensors, the findings, and the fixes."""

import json
import subprocess
import sys
from importlib.metadata import version

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from envdoctor.facts import ALL_FACTS
from envdoctor.hardware.tables import gpu_named
from envdoctor.memory.checks import memory_findings
from envdoctor.memory.estimate import footprint
from envdoctor.memory.messages import ACTIVATIONS, GPU, HOST
from envdoctor.model.architecture import parameter_count
from envdoctor.model.environment import Environment, Gpu
from envdoctor.model.job import Job, Model
from envdoctor.model.source import SET_OPTION, Source
from tests.support.cli import DATA, finding, problems, report, settings

B = 10**9
A100 = "GPU: NVIDIA A100-SXM4-40GB"
FULL = {"parameters": 6_738_000_000, "peft": "none"}
ZERO_2 = FULL | {"distributed": "deepspeed", "zero_stage": 2, "precision": "fp16"}
LORA = {"parameters": 7 * B, "peft": "lora", "quantization": "none"}
LONG = LORA | {"batch_size": 4, "sequence_length": 4096}


def gpus(*sizes, host=None, capability="8.0"):
    cards = tuple(Gpu("a GPU", capability, size and size * 1024) for size in sizes)
    return Environment(gpus=cards, host_memory_mib=host and host * 1024)


def with_packages(environment, **packages):
    return replace(environment, packages={name.replace("_", "-"): each for name, each in packages.items()})


def job(facts, config=None, **private_facts):
    model = config and Model(Source("file", "config.json"), config)
    return Job(facts, dict.fromkeys(facts, SET_OPTION), model=model, private_facts=private_facts)


def found(environment, described):
    return {each.id: each.severity for each in memory_findings(environment, described)}


def test_zero_2_on_one_a100_from_a_paste():
    answer = report("--from", "-", *settings(**ZERO_2), stdin=A100)
    assert (answer["status"], problems(answer)) == (1, {GPU: "error"})
    problem = finding(answer, GPU)
    evidence = "\n".join(problem["evidence"])
    assert "100.4 GiB" in problem["explanation"]
    assert all(words in evidence for words in ("25.1 GiB fp32 master copy", "50.2 GiB", "AdamW", "no offload"))
    fixes = [fix["set"] for fix in problem["fixes"]]
    assert fixes == [{"offload": True}, {"peft": "lora"}, {"processes": 4}, {"zero_stage": 3, "processes": 3}]
    for fix in fixes:
        paste = "\n".join(A100.replace(":", f" {index}:") for index in range(fix.get("processes", 1)))
        assert problems(report("--from", "-", *settings(**ZERO_2 | fix), stdin=paste)) == {}


CASES = {
    "size unknown": (gpus(40), {"peft": "none"}, {}),
    "no GPU": (gpus(), FULL, {}),
    "GPUs unknown": (Environment(), FULL, {}),
    "memory unknown": (gpus(40, None), FULL, {}),
    "a stage implies DeepSpeed": (gpus(80), FULL | {"zero_stage": 2}, {GPU: "error"}),
    "pure bf16": (gpus(80), FULL | {"precision": "bf16"}, {}),
    "fp16 needs fp32 weights": (gpus(80), FULL | {"precision": "fp16"}, {GPU: "error"}),
    "a process for each GPU": (gpus(40, 40, 40, 40), ZERO_2, {}),
    "and for each node": (gpus(40, 40), ZERO_2 | {"nodes": 2}, {}),
    "fewer processes": (gpus(40, 40, 40, 40), ZERO_2 | {"processes": 3}, {GPU: "error"}),
    "the smallest GPU decides": (gpus(40, 40, 40, 24), ZERO_2, {GPU: "error"}),
    "unless it can be left out": (gpus(4, 40, 40, 40, 40), ZERO_2 | {"processes": 4}, {}),
    "stage unknown": (gpus(40, 40, 40), FULL | {"distributed": "deepspeed"}, {GPU: "info"}),
    "DDP shards nothing": (gpus(40, 40), FULL | {"distributed": "ddp"}, {GPU: "error"}),
    "it might be sharded": (gpus(40, 40), FULL, {GPU: "info"}),
    "device_map": (gpus(40, 24), FULL | {"distributed": "none", "device_map": "auto"}, {}),
    "one device": (gpus(40, 40), FULL | {"distributed": "none", "device_map": "{'': 0}"}, {GPU: "error"}),
    "FSDP upcasts": (gpus(40, 40), FULL | {"distributed": "fsdp", "precision": "bf16"}, {GPU: "warning"}),
    "not in torchtune": (
        gpus(40, 40),
        FULL | {"distributed": "fsdp2", "precision": "bf16", "framework": "torchtune"},
        {},
    ),
    "SGD": (gpus(40), FULL | {"optimizer": "sgd"}, {}),
    "paged state": (gpus(32, host=64), FULL | {"optimizer": "paged_adamw_32bit"}, {}),
    "with nowhere to go": (gpus(32, host=16), FULL | {"optimizer": "paged_adamw_32bit"}, {HOST: "error"}),
    "DPO's reference": (gpus(60), FULL | {"trainer": "dpo"}, {GPU: "warning"}),
    "offload": (gpus(40, host=128), ZERO_2 | {"offload": True}, {}),
    "to a small host": (gpus(40, host=64), ZERO_2 | {"offload": True}, {HOST: "error"}),
    "shared by two hosts": (gpus(40, host=64), ZERO_2 | {"offload": True, "nodes": 2}, {}),
    "perhaps to NVMe": (gpus(40, host=64), ZERO_2 | {"offload": True, "zero_stage": 3}, {HOST: "warning"}),
    "LoRA": (gpus(24), LORA, {}),
    "LoRA on a small GPU": (gpus(12), LORA, {GPU: "error"}),
    "it might be quantized": (gpus(12), {"parameters": 7 * B, "peft": "lora"}, {GPU: "info"}),
    "quantized means adapters": (gpus(12), {"parameters": 7 * B, "quantization": "4bit"}, {}),
    "too large in any form": (gpus(24), {"parameters": 70 * B}, {GPU: "error"}),
    "a long batch": (gpus(40), LONG | {"gradient_checkpointing": False}, {ACTIVATIONS: "warning"}),
    "it might be checkpointed": (gpus(40), LONG, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_findings(name):
    environment, facts, expected = CASES[name]
    assert found(environment, job(facts)) == expected


def test_an_unknown_method_warns_about_a_full_fine_tune():
    (problem,) = memory_findings(gpus(40), job({"parameters": 7 * B, "zero_stage": 2}))
    assert (problem.severity, problem.title) == ("warning", "The job cannot fit in GPU memory as a full fine-tune")


def test_assumed_facts_raise_only_a_warning():
    default = Job.stated_by(
        Source("file", "default_config.yaml"), {"distributed": "deepspeed", "zero_stage": 2}, assumed=True
    )
    assert found(gpus(80), job(FULL).over(default)) == {GPU: "warning"}


def test_offloading_only_the_optimizer_leaves_the_weights():
    facts = ZERO_2 | {"zero_stage": 3, "offload": True}
    assert found(gpus(8), job(facts)) == {}
    assert found(gpus(8), job(facts, offload_optimizer=True, offload_parameters=False)) == {GPU: "error"}


def test_a_quantized_checkpoint_needs_no_setting():
    assert found(gpus(12), job(LORA, {"quantization_config": {"quant_method": "gptq", "bits": 4}})) == {}


def test_no_fix_offers_what_the_machine_or_the_method_cannot_do():
    def offered(environment, facts):
        return [
            each
            for problem in memory_findings(environment, job(facts))
            for fix in problem.fixes
            for each in fix.set.items()
        ]

    assert ("offload", True) not in offered(gpus(40, host=12), ZERO_2)
    assert ("weights_dtype", "fp16") in offered(gpus(16, capability="7.5"), LORA | {"weights_dtype": "fp32"})
    prefix = offered(gpus(40), LONG | {"peft": "prefix", "gradient_checkpointing": False})
    assert prefix and ("gradient_checkpointing", True) not in prefix


MACHINES = st.builds(
    lambda sizes, host: gpus(*sizes, host=host),
    st.lists(st.sampled_from([8, 24, 40, 80]), min_size=1, max_size=4),
    st.sampled_from([None, 16, 256]),
)
FACTS = st.fixed_dictionaries(
    {"parameters": st.integers(1, 2000).map(lambda tenths: tenths * B // 10)},
    optional={
        **{
            key: st.sampled_from([*spec.choices, "other"])
            for key, spec in ALL_FACTS.items()
            if spec.public and spec.choices
        },
        **dict.fromkeys(("offload", "gradient_checkpointing"), st.booleans()),
        **dict.fromkeys(("processes", "nodes", "batch_size"), st.integers(1, 8)),
        "zero_stage": st.integers(0, 3),
        "sequence_length": st.sampled_from([128, 2048, 32768]),
        "optimizer": st.sampled_from(["adamw_torch", "paged_adamw_8bit", "sgd", "lomo", "home-made"]),
        "device_map": st.sampled_from(["auto", "cuda:0"]),
    },
)


@given(MACHINES, FACTS, st.integers(1, 100 * B))
def test_a_larger_model_never_needs_less(environment, facts, more):
    larger = facts | {"parameters": facts["parameters"] + more}
    before, after = (footprint(environment, job(each), usual=False) for each in (facts, larger))
    assert after.gpu >= before.gpu and after.host >= before.host


@given(MACHINES, FACTS)
def test_every_fix_fits(environment, facts):
    for problem in memory_findings(environment, job(facts)):
        for fix in problem.fixes:
            assert not fix.set or found(environment, job(facts | fix.set)) == {}


@given(MACHINES, FACTS, FACTS)
def test_an_error_holds_whatever_the_unknown_facts_are(environment, facts, others):
    conventions = ("optimizer", "offload", "processes", "nodes")
    only_if_stated = (("weights_dtype", "fp8"), ("quantization", "other"), ("framework", "torchtune"))
    if "zero_stage" in facts:
        others = others | {"distributed": "deepspeed"}
    filled = dict(each for each in others.items() if each[0] not in conventions and each not in only_if_stated) | facts
    if found(environment, job(facts)).get(GPU) == "error":
        assert footprint(environment, job(filled), usual=False).overflows_gpu


SMALL_LLAMA = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 704,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
}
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
    need = footprint(with_packages(gpus(40), transformers=version("transformers")), described, usual=True)
    static, activations = need.gpu / measured[name]["static"], need.activations / measured[name]["activations"]
    print(f"{name}: calculated / measured is {static:.3f} static, {activations:.3f} activations")
    assert 0.95 <= static <= 1
    assert 0.9 <= activations <= 1.1


@pytest.mark.parametrize(
    ("name", "expected"), [("NVIDIA H200 MIG 3g.71gb", {}), ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", {GPU: "error"})]
)
def test_a_named_mig_instance_has_the_memory_of_its_profile(name, expected):
    assert found(Environment(gpus=(gpu_named(name),)), job(LORA)) == expected


@pytest.mark.parametrize(("capability", "dtype"), [("3.7", "fp16"), ("7.5", "fp16"), ("8.0", "bf16"), ("12.0", "bf16")])
def test_bf16_is_offered_only_where_the_gpu_has_it(capability, dtype):
    [problem] = memory_findings(gpus(24, capability=capability), job(LORA | {"weights_dtype": "fp32"}))
    assert problem.fixes[0].set == {"weights_dtype": dtype, "precision": dtype}


MIXTURE_30B = {
    "model_type": "qwen3_moe", "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 48,
    "num_attention_heads": 32, "num_key_value_heads": 4, "vocab_size": 151_936, "num_experts": 128,
    "num_experts_per_tok": 8, "moe_intermediate_size": 768,
}  # fmt: skip
QLORA = {"peft": "lora", "quantization": "4bit", "distributed": "none"}


@pytest.mark.parametrize(
    ("packages", "facts", "expected"),
    [
        ({"transformers": "5.0.0"}, {}, {GPU: "error"}),
        ({"transformers": "5.0.0"}, {"quantization": "8bit", "framework": "trl"}, {GPU: "error"}),
        ({"transformers": "4.57.6"}, {}, {}),
        ({}, {}, {}),
        ({"transformers": "5.0.0"}, {"quantization": "gptq"}, {}),
        ({"transformers": "5.0.0"}, {"framework": "unsloth"}, {}),
        ({"transformers": "5.0.0"}, {"framework": "axolotl"}, {GPU: "warning"}),
        ({"transformers": "5.0.0", "unsloth": "2026.3.1"}, {}, {GPU: "warning"}),
    ],
)
def test_fused_experts_are_not_quantized(packages, facts, expected):
    assert found(with_packages(gpus(24), **packages), job(QLORA | facts, MIXTURE_30B)) == expected


def test_4_bits_are_not_offered_where_they_leave_the_experts_as_they_are():
    environment = with_packages(gpus(40), transformers="5.0.0")
    [problem] = memory_findings(environment, job(QLORA | {"quantization": "none"}, MIXTURE_30B))
    assert [fix.set for fix in problem.fixes if "quantization" in fix.set] == []


@pytest.mark.parametrize(
    ("packages", "facts", "expected"),
    [
        ({}, {}, {ACTIVATIONS: "warning"}),
        ({"trl": "1.6.0"}, {"framework": "trl"}, {ACTIVATIONS: "warning"}),
        ({"trl": "1.7.0"}, {"framework": "trl"}, {}),
        ({"liger_kernel": "0.6.0"}, {}, {}),
    ],
)
def test_the_logits_of_a_large_vocabulary_count_three_times_unless_the_loss_is_fused(packages, facts, expected):
    config = SMALL_LLAMA | {"hidden_size": 4096, "intermediate_size": 14_336, "num_hidden_layers": 32}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256}
    batch = {"batch_size": 4, "sequence_length": 2048, "gradient_checkpointing": True, "precision": "bf16"}
    described = job(QLORA | {"quantization": "none"} | batch | facts, config)
    assert found(with_packages(gpus(24), **packages), described) == expected
