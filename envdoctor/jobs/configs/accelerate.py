"""accelerate's config, and the flags of `accelerate launch`."""

from pathlib import Path

from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.frameworks.shared.fsdp import read_fsdp
from envdoctor.jobs.paths import hugging_face_home
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.model.job import OTHER
from envdoctor.model.settings import Setting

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


def read(builder: JobBuilder) -> None:
    """Set the facts of a config that has the flags layered over it."""
    settings = builder.settings
    chosen_by = next((settings[flag] for flag in _KIND_FLAGS if builder.switch(flag)), None)
    if chosen_by:
        builder.choose("distributed", _KIND_FLAGS)
    elif chosen_by := settings.get("distributed_type"):
        builder.set("distributed", _kind(chosen_by), chosen_by)
    builder.choose("precision", {"fp16": "fp16"})
    builder.copy("precision", "mixed_precision", spellings={"false": "fp32"})  # an unquoted `no` is False
    builder.copy("processes", "num_processes", spellings={"-1": None})
    if (count := builder.first("num_processes")) and builder.job.facts.get("distributed") == "none":
        builder.set("processes", 1, count)  # with NO, it starts one whatever the count says
    builder.copy("nodes", "num_machines")
    builder.set_if_used("compile", "dynamo_backend", "dynamo_config.dynamo_backend")
    if chosen_by and builder.job.facts.get("distributed") == "fsdp":
        read_fsdp(builder, chosen_by)
    if builder.job.facts.get("distributed") == "deepspeed":
        builder.copy("zero_stage", *deepspeed_key("zero_stage"))
        builder.copy("gradient_accumulation", *deepspeed_key("gradient_accumulation_steps"))
        builder.set_offload(
            *(builder.first(*deepspeed_key(f"offload_{part}_device")) for part in ("optimizer", "param"))
        )


def deepspeed_key(name: str) -> tuple[str, str]:
    return name, f"deepspeed_config.{name}"


def _kind(setting: Setting) -> str:
    kind = "no" if setting.value is False else setting.lower_text
    if kind in _KINDS or setting.is_undecided:
        return _KINDS.get(kind, OTHER)
    if not kind:
        raise EnvdoctorError(f"{setting.place}: distributed_type needs a value, such as 'NO', MULTI_GPU or FSDP")
    raise EnvdoctorError(f"{setting.place}: {unknown_name('distributed_type', kind.upper(), map(str.upper, _KINDS))}")
