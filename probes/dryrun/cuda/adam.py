"""AdamW in plain torch, which stands in for the compiled kernels of several libraries."""

from __future__ import annotations

from typing import Any, Sequence


def adam_step(tensors: Sequence[Any], step: int, lr: float, betas: Sequence[float], eps: float, decay: float) -> None:
    """Takes one step of AdamW. `tensors` are a weight, its gradient and its two moments."""
    weight, gradient, first, second = tensors
    gradient = gradient.float()
    mean, square = first.float().lerp(gradient, 1 - betas[0]), second.float().lerp(gradient.square(), 1 - betas[1])
    direction = mean / (1 - betas[0] ** step) / ((square / (1 - betas[1] ** step)).sqrt() + eps)
    first.copy_(mean)
    second.copy_(square)
    weight.data.copy_(weight.data.float() * (1 - lr * decay) - lr * direction)
