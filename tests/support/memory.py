"""Machines, jobs and model configs for the tests of the memory estimate."""

from hypothesis import strategies as st
from msgspec.structs import replace

from envdoctor.facts import ALL_FACTS
from envdoctor.memory.checks import memory_findings
from envdoctor.model.environment import Environment, Gpu
from envdoctor.model.job import Job, Model
from envdoctor.model.source import SET_OPTION, Source

BILLION = 10**9
FULL = {"parameters": 6_738_000_000, "peft": "none"}
ZERO_2 = FULL | {"distributed": "deepspeed", "zero_stage": 2, "precision": "fp16"}
LORA = {"parameters": 7 * BILLION, "peft": "lora", "quantization": "none"}
LONG_BATCH = LORA | {"batch_size": 4, "sequence_length": 4096}
SMALL_LLAMA = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 704,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
}
MIXTURE_30B = {
    "model_type": "qwen3_moe", "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 48,
    "num_attention_heads": 32, "num_key_value_heads": 4, "vocab_size": 151_936, "num_experts": 128,
    "num_experts_per_tok": 8, "moe_intermediate_size": 768,
}  # fmt: skip
QLORA = {"peft": "lora", "quantization": "4bit", "distributed": "none"}


def gpus(*sizes, host=None, capability="8.0"):
    """Returns a machine with GPUs of these sizes, and `host` RAM, all in GiB."""
    cards = tuple(Gpu("a GPU", capability, size and size * 1024) for size in sizes)
    return Environment(gpus=cards, host_memory_mib=host and host * 1024)


def with_packages(environment, **packages):
    return replace(environment, packages={name.replace("_", "-"): pinned for name, pinned in packages.items()})


def job(facts, config=None, **private_facts):
    model = config and Model(Source("file", "config.json"), config)
    return Job(facts, dict.fromkeys(facts, SET_OPTION), model=model, private_facts=private_facts)


def severities(environment, described):
    """Returns the severity of each memory finding, by id."""
    return {problem.id: problem.severity for problem in memory_findings(environment, described)}


MACHINES = st.builds(
    lambda sizes, host: gpus(*sizes, host=host),
    st.lists(st.sampled_from([8, 24, 40, 80]), min_size=1, max_size=4),
    st.sampled_from([None, 16, 256]),
)
JOB_FACTS = st.fixed_dictionaries(
    {"parameters": st.integers(1, 2000).map(lambda tenths: tenths * BILLION // 10)},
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
