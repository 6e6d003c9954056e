"""Starts the gradient scaler low. From its usual 65,536, a dry run's few steps could all overflow and be skipped."""

from __future__ import annotations

from typing import Any

from ..patching import on_import, wrap

INITIAL_SCALE_POWER = 4


@on_import("torch")
def _lower_initial_scale(torch: Any) -> None:
    scaler_class = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler

    # Subclasses, such as FSDP's, set the scale in constructors of their own, but all make its tensor here.
    @wrap(scaler_class, "_lazy_init_scale_growth_tracker")
    def start_low(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        self._init_scale = min(self._init_scale, 2.0**INITIAL_SCALE_POWER)
        original(self, *args, **kwargs)
