"""Reads the job facts in a DeepSpeed config."""

from msgspec.structs import replace

from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.model.settings import Setting


def read(builder: JobBuilder) -> None:
    """Set the facts of a DeepSpeed config. ZeRO and offloading are off where it leaves them out."""
    settings = builder.settings
    if not settings:
        return
    first = next(iter(settings.values()))
    # The source of the facts that no one line states.
    whole_file = Setting(False, replace(first.source, line=None), assumed=first.assumed)
    builder.set("distributed", "deepspeed", whole_file)
    builder.choose("precision", {"bf16.enabled": "bf16", "bfloat16.enabled": "bf16", "fp16.enabled": "fp16"})
    builder.copy_all(
        {
            "zero_stage": "zero_optimization.stage",
            "gradient_accumulation": "gradient_accumulation_steps",
            "batch_size": "train_micro_batch_size_per_gpu",
            "optimizer": "optimizer.type",
        }
    )
    if "zero_optimization" not in settings:
        builder.set("zero_stage", 0, whole_file)
    optimizer = builder.setting("zero_optimization.offload_optimizer.device", "zero_optimization.cpu_offload")
    parameters = builder.setting("zero_optimization.offload_param.device", "zero_optimization.cpu_offload_params")
    builder.set_offload(optimizer or whole_file, parameters or whole_file)
