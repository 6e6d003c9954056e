"""DeepSpeed's JSON config."""

from envdoctor.frameworks.builder import Statement
from envdoctor.model.setup import Entries, Entry


def read(entries: Entries) -> Statement:
    said = Statement(entries)
    if not entries:
        return said
    first = next(iter(entries.values()))
    file = Entry(False, first.source, assumed=first.assumed)
    said.say("distributed", "deepspeed", file)
    said.choose("precision", {"bf16.enabled": "bf16", "bfloat16.enabled": "bf16", "fp16.enabled": "fp16"})
    said.copy_all(
        {
            "zero_stage": "zero_optimization.stage",
            "gradient_accumulation": "gradient_accumulation_steps",
            "batch_size": "train_micro_batch_size_per_gpu",
            "optimizer": "optimizer.type",
        }
    )
    if "zero_optimization" not in entries:
        said.say("zero_stage", 0, file)
    optimizer = said.first("zero_optimization.offload_optimizer.device", "zero_optimization.cpu_offload")
    parameters = said.first("zero_optimization.offload_param.device", "zero_optimization.cpu_offload_params")
    said.offloads(optimizer or file, parameters or file)
    return said
