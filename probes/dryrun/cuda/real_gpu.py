"""Keeps the job within limits on a real GPU, which it may share with others, and never blames it for those limits."""

from __future__ import annotations

import os
from typing import Any

from ..patching import on_import

os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # so that a kernel's error is raised at the line that launched it


@on_import("torch")
def _cap_memory(torch: Any) -> None:
    def set_cap() -> None:
        for index in range(torch.cuda.device_count()):
            total = torch.cuda.get_device_properties(index).total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, 2**32 / total), index)

    torch.cuda._lazy_call(set_cap)
