"""accelerate's config, and the flags of `accelerate launch`."""

from pathlib import Path

from envdoctor.frameworks.builder import Statement, undecided, word
from envdoctor.frameworks.fsdp import read_fsdp
from envdoctor.jobs.paths import hugging_face_home
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.model.job import OTHER
from envdoctor.model.setup import Entries, Entry

_KINDS = {
    "no": "none",
    "fsdp": "fsdp",
    "deepspeed": "deepspeed",
    **{f"multi_{device}": "ddp" for device in ("gpu", "cpu", "npu", "mlu", "sdaa", "musa", "xpu", "hpu", "neuron")},
    **dict.fromkeys(("xla", "tpu", "mps", "tp", "megatron_lm", "data_parallel", "model_parallel"), OTHER),
}
_KIND_FLAGS = {
    "use_fsdp": "fsdp",
    "use_deepspeed": "deepspeed",
    "multi_gpu": "ddp",
    "use_megatron_lm": OTHER,
    "tpu": OTHER,
    "cpu": "none",
}


def default_config_path() -> Path:
    """The one file that `accelerate launch` reads when it is given none."""
    return Path(hugging_face_home(), "accelerate", "default_config.yaml")


def read(entries: Entries) -> Statement:
    """From a config with the flags layered over it."""
    said = Statement(entries)
    chosen_by = next((entries[flag] for flag in _KIND_FLAGS if said.switch(flag)), None)
    if chosen_by:
        said.choose("distributed", _KIND_FLAGS)
    elif chosen_by := entries.get("distributed_type"):
        said.say("distributed", _kind(chosen_by), chosen_by)
    said.choose("precision", {"fp16": "fp16"})
    said.copy("precision", "mixed_precision", spellings={"false": "fp32"})  # an unquoted `no` is False
    said.copy("processes", "num_processes", spellings={"-1": None})
    if (count := said.first("num_processes")) and said.job.facts.get("distributed") == "none":
        said.say("processes", 1, count)  # with NO, it starts one whatever the count says
    said.copy("nodes", "num_machines")
    said.in_use("compile", "dynamo_backend", "dynamo_config.dynamo_backend")
    if chosen_by and said.job.facts.get("distributed") == "fsdp":
        read_fsdp(said, chosen_by)
    if said.job.facts.get("distributed") == "deepspeed":
        said.copy("zero_stage", *deepspeed_key("zero_stage"))
        said.copy("gradient_accumulation", *deepspeed_key("gradient_accumulation_steps"))
        said.offloads(*(said.first(*deepspeed_key(f"offload_{part}_device")) for part in ("optimizer", "param")))
    return said


def deepspeed_key(name: str) -> tuple[str, str]:
    return name, f"deepspeed_config.{name}"


def _kind(entry: Entry) -> str:
    kind = "no" if entry.value is False else word(entry)
    if kind in _KINDS or undecided(entry):
        return _KINDS.get(kind, OTHER)
    if not kind:
        raise EnvdoctorError(f"{entry.place}: distributed_type needs a value, such as 'NO', MULTI_GPU or FSDP")
    raise EnvdoctorError(f"{entry.place}: {unknown_name('distributed_type', kind.upper(), map(str.upper, _KINDS))}")
