"""Reads the job facts in an accelerate config and in the flags of `accelerate launch`."""

from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.frameworks.shared.fsdp import read_fsdp
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.model.job import OTHER
from envdoctor.model.settings import Setting

# The `distributed` fact, by distributed_type and by flag.
_STRATEGIES = {
    "no": "none",
    "fsdp": "fsdp",
    "deepspeed": "deepspeed",
    **{f"multi_{device}": "ddp" for device in ("gpu", "cpu", "npu", "mlu", "sdaa", "musa", "xpu", "hpu", "neuron")},
    **dict.fromkeys(("xla", "tpu", "mps", "tp", "megatron_lm", "data_parallel", "model_parallel"), OTHER),
}
_STRATEGY_FLAGS = {
    "use_fsdp": "fsdp",
    "use_deepspeed": "deepspeed",
    "multi_gpu": "ddp",
    "use_megatron_lm": OTHER,
    "tpu": OTHER,
    "cpu": "none",
}


def read(builder: JobBuilder) -> None:
    """Set the facts of an accelerate config that has the launcher's flags layered over it."""
    chosen_by = _read_strategy(builder)
    builder.choose("precision", {"fp16": "fp16"})
    builder.copy("precision", "mixed_precision", spellings={"false": "fp32"})  # an unquoted `no` is False
    builder.copy("processes", "num_processes", spellings={"-1": None})
    if (count := builder.setting("num_processes")) and builder.fact("distributed") == "none":
        builder.set("processes", 1, count)  # with NO, it starts one whatever the count says
    builder.copy("nodes", "num_machines")
    builder.set_if_used("compile", "dynamo_backend", "dynamo_config.dynamo_backend")
    if chosen_by and builder.fact("distributed") == "fsdp":
        read_fsdp(builder, chosen_by)
    if builder.fact("distributed") == "deepspeed":
        builder.copy("zero_stage", *deepspeed_keys("zero_stage"))
        builder.copy("gradient_accumulation", *deepspeed_keys("gradient_accumulation_steps"))
        builder.set_offload(
            optimizer=builder.setting(*deepspeed_keys("offload_optimizer_device")),
            parameters=builder.setting(*deepspeed_keys("offload_param_device")),
        )


def deepspeed_keys(name: str) -> tuple[str, str]:
    """The keys of one DeepSpeed setting: as a flag, and in the config."""
    return name, f"deepspeed_config.{name}"


def _read_strategy(builder: JobBuilder) -> Setting | None:
    """Set the `distributed` fact, and return the flag or the key that decides it."""
    for flag in _STRATEGY_FLAGS:
        if builder.switch(flag):
            builder.choose("distributed", _STRATEGY_FLAGS)
            return builder.settings[flag]
    if distributed_type := builder.settings.get("distributed_type"):
        builder.set("distributed", _strategy(distributed_type), distributed_type)
    return distributed_type


def _strategy(distributed_type: Setting) -> str:
    """The value of the `distributed` fact. Raises EnvdoctorError for a type that accelerate does not have."""
    name = "no" if distributed_type.value is False else distributed_type.lower_text  # an unquoted NO is False
    if name in _STRATEGIES or distributed_type.is_undecided:
        return _STRATEGIES.get(name, OTHER)
    if name:
        problem = str(unknown_name("distributed_type", name.upper(), map(str.upper, _STRATEGIES)))
    else:
        problem = "distributed_type needs a value, such as 'NO', MULTI_GPU or FSDP"
    raise EnvdoctorError(f"{distributed_type.place}: {problem}")
