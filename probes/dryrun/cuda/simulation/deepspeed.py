"""Has DeepSpeed's CPU accelerator answer for the simulated GPUs."""

from __future__ import annotations

import os
from typing import Any

from ...patching import on_import
from .. import deepspeed_operators  # noqa: F401
from . import gpu

os.environ["DS_ACCELERATOR"] = "cpu"


@on_import("deepspeed.accelerator.cpu_accelerator")
def _equip_cpu_accelerator(module: Any) -> None:
    accelerator = module.CPU_Accelerator
    accelerator.device_count = lambda _self: gpu.count()
    accelerator.is_fp16_supported = lambda _self: True  # it asks for instructions that fp32 arithmetic does not need
