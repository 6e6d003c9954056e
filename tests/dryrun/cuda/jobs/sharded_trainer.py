"""The Trainer on two ranks, with FSDP or with DeepSpeed."""

import os
import sys

from accelerate.state import AcceleratorState
from scenarios import scenario
from trainer_cases import learns, tiny_llama

AUTO = dict.fromkeys(["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"], "auto")
ADAM = {"optimizer": {"type": "AdamW", "params": {"lr": "auto"}}}
FP16 = {"fp16": True, "optim": "adamw_torch"}  # FSDP's scaler breaks the fused AdamW, on GPUs too
OFFLOAD = {"offload_optimizer": {"device": "cpu", "pin_memory": True}}


def zero(stage, precision, extra=None, **options):
    config = {**AUTO, **(extra or {}), precision: {"enabled": True}, "zero_optimization": {"stage": stage, **options}}
    config["zero_optimization"].update(reduce_bucket_size=10_000, allgather_bucket_size=10_000)
    return {"deepspeed": config, precision: True}


CASES = {
    "fsdp": {
        "ddp": {"fp16": True, "ddp_backend": "nccl"},
        "fsdp1": {"fsdp": "full_shard auto_wrap", "fsdp_config": {"version": 1}, **FP16},
        "fsdp2": {"fsdp": "full_shard auto_wrap", "fsdp_config": {"version": 2}, "bf16": True},
    },
    "deepspeed": {
        "zero2_fp16": zero(2, "fp16", ADAM),
        "zero2_offload": zero(2, "bf16", **OFFLOAD),
        "zero3": zero(3, "bf16", ADAM, stage3_gather_16bit_weights_on_model_save=True, **OFFLOAD),
    },
}

for name, options in CASES[sys.argv[1]].items():
    variables = dict(os.environ)

    def case(options=options):
        return learns(tiny_llama(), **options)

    case.__name__ = name
    scenario(case)
    AcceleratorState._reset_state(reset_partial_state=True)
    os.environ.clear()
    os.environ.update(variables)
