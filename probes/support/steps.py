"""Training and evaluating by hand, with the checks that make a pass mean something."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, Callable

import torch

from .models import DTYPES, batch, trainable
from .trial import expect

LOW_LOSS_SCALE = 128.0  # the usual 65536 overflows at first, and the scaler then skips steps


def autocast(device: str, precision: str) -> Any:
    return nullcontext() if precision == "fp32" else torch.autocast(device, dtype=DTYPES[precision])


def snapshot(model: Any) -> Any:
    return torch.cat([parameter.detach().float().cpu().flatten() for parameter in trainable(model).values()])


def train_by_hand(model: Any, device: str, precision: str) -> None:
    """Two steps, since half of a LoRA adapter starts at zero and passes no gradient to the other half at first."""
    parameters = trainable(model)
    expect(parameters, "the model has no trainable parameter")
    before = snapshot(model)
    optimizer = torch.optim.SGD(parameters.values(), lr=1.0 / LOW_LOSS_SCALE)
    for _ in range(2):
        optimizer.zero_grad()
        with autocast(device, precision):
            loss = model(**batch(device)).loss
        expect(torch.isfinite(loss), f"the loss is {loss.item()}")
        (loss.float() * LOW_LOSS_SCALE).backward()
        for name, parameter in parameters.items():
            expect(parameter.grad is not None, f"no gradient reached {name}")
            expect(torch.isfinite(parameter.grad).all(), f"the gradient of {name} is not finite")
        optimizer.step()
    zero = [name for name, parameter in parameters.items() if not parameter.grad.any()]
    expect(len(zero) < len(parameters), "every gradient is zero")
    expect(not torch.equal(before, snapshot(model)), "the optimizer's steps moved no weight")
    expect(not zero, f"the gradient of {''.join(zero[:1])} is zero")


def take_steps(
    model: Any, device: str, precision: str, inputs: dict[str, Any], step: Callable[[Any], None] | None = None
) -> Any:
    """Train any model, sharded or with unused weights, and return its new logits. `step` takes the loss."""
    step = step or _sgd_step(model)
    before = logits(model, device, precision)
    model.train()
    for _ in range(3):
        with autocast(device, precision):
            loss = model(**inputs).loss
        expect(torch.isfinite(loss), f"the loss is {loss.item()}")
        step(loss)
    after = logits(model, device, precision)
    expect(difference(after, before) > 0, "the optimizer's steps moved no weight")
    return after


def _sgd_step(model: Any) -> Callable[[Any], None]:
    optimizer = torch.optim.SGD(trainable(model).values(), lr=1 / LOW_LOSS_SCALE)

    def step(loss: Any) -> None:
        (loss.float() * LOW_LOSS_SCALE).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def logits(model: Any, device: str, precision: str = "fp32") -> Any:
    """Of the usual batch, in fp32 and with dropout off."""
    model.eval()
    with torch.no_grad(), autocast(device, precision):
        output = model(**batch(device))
        # A chunked or fused loss, as TRL patches in, keeps no logits where there are labels.
        values = model(**{**batch(device), "labels": None}).logits if output.logits is None else output.logits
    expect(torch.isfinite(output.loss) and torch.isfinite(values).all(), "the evaluation is not finite")
    return values.float().cpu()


def difference(values: Any, reference: Any) -> float:
    """Relative to the size of the reference."""
    return float((values - reference).norm() / reference.norm())
