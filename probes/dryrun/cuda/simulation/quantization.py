"""Runs bitsandbytes on the CPU."""

from __future__ import annotations

from typing import Any

from ...patching import on_import


@on_import("bitsandbytes.functional")
def _keep_gpu_layout(functional: Any) -> None:
    # With these instructions bitsandbytes repacks the weights for inference, and they cannot be trained afterwards.
    functional.has_avx512bf16 = lambda: False
