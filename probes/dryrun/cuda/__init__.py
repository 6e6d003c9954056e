"""Fits the job to the device: a real GPU within limits, or the CPU, which may also answer for CUDA."""

import importlib

from .. import settings

if settings.GPUS:
    _MODULES = ["loss_scale", "real_gpu"]
else:
    _MODULES = ["loss_scale", "resources", "half_precision", "eager", "deepspeed_operators"]
    _MODULES.append("simulation" if settings.SIMULATE_CUDA else "gpu_queries")

for _module in _MODULES:
    importlib.import_module(f"{__name__}.{_module}")
