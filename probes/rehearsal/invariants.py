"""What must come out the same, however it is computed. These catch failures that raise no error."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import transformers

from ..support.models import release, trainable
from ..support.steps import LOW_LOSS_SCALE, autocast, difference, snapshot
from ..support.trainer import fit
from ..support.trial import expect
from . import data
from .loading import load
from .setting import RehearsalSetting
from .trainers import make_trainer

_TOLERANCE = 0.01  # fp32 rounding gives about 1e-6, and real faults tens of percent


class Step(NamedTuple):
    loss: float
    gradient: Any
    counts_tokens: bool  # does this Trainer mean to weigh accumulated batches by their tokens?


def _in_fp32(setting: RehearsalSetting, **changes: Any) -> RehearsalSetting:
    """The same architecture and method, with nothing that rounds."""
    recipe = setting.recipe._replace(precision="fp32", weights_dtype="fp32", **changes)
    attention = None if (setting.attention or "").startswith("flash") else setting.attention
    return RehearsalSetting(
        recipe, setting.device, attention=attention, optimizer="sgd", private_facts=setting.private_facts
    )


def _one_step(setting: RehearsalSetting, accumulation: int, examples: list[Any]) -> Step:
    """With plain SGD, a rate of one and no clipping, the weights move by exactly the gradient."""
    model = load(setting)
    before = snapshot(model)
    trainer = make_trainer(
        model,
        setting._replace(gradient_accumulation=accumulation),
        examples,
        per_device_train_batch_size=len(examples) // accumulation,
        max_steps=1,
        logging_steps=1,
        learning_rate=1.0,
        max_grad_norm=1e9,
    )
    fit(trainer, setting.device, "fp32")
    counts_tokens = getattr(trainer, "model_accepts_loss_kwargs", not model.config.is_encoder_decoder)
    return Step(trainer.state.log_history[-1]["train_loss"], before - snapshot(model), counts_tokens)


def _expect_same(step: Step, reference: Step, change: str) -> None:
    gradient, loss = difference(step.gradient, reference.gradient), abs(step.loss / reference.loss - 1)
    expect(gradient < _TOLERANCE, f"{change} changes the gradient by {gradient:.0%}")
    expect(loss < _TOLERANCE, f"{change} changes the loss by {loss:.0%}")


def checkpointing(setting: RehearsalSetting) -> None:
    plain, checkpointed = (
        _one_step(_in_fp32(setting, gradient_checkpointing=on), 1, data.rows(4)) for on in (False, True)
    )
    _expect_same(checkpointed, plain, "gradient checkpointing")


def accumulation(setting: RehearsalSetting) -> None:
    setting = _in_fp32(setting, gradient_checkpointing=False)
    if getattr(transformers.AutoConfig.from_pretrained("base"), "output_router_logits", False):
        return  # the routers' balancing loss rightly depends on which tokens share a batch
    whole, split = (_one_step(setting, parts, data.rows(4, equal=True)) for parts in (1, 4))
    _expect_same(split, whole, "gradient accumulation")
    # Models whose loss cannot be told the number of tokens take a mean of means by design.
    if whole.counts_tokens:
        whole, split = (_one_step(setting, parts, data.rows(4)) for parts in (1, 4))
        _expect_same(split, whole, "accumulating batches of unequal lengths")


def left_padding(setting: RehearsalSetting) -> None:
    # It masks whole rows. Before 2.5 those can be NaN in torch's attention; transformers prevents that only on a GPU.
    if setting.device == "cpu" and release(torch) < (2, 5):
        return
    model = load(setting)
    batch = {key: value.to(setting.device) for key, value in data.padded(data.rows(4), left=True).items()}
    with autocast(setting.device, setting.recipe.precision):
        loss = model(**batch).loss
    (loss.float() * LOW_LOSS_SCALE).backward()
    gradients = [each.grad for each in trainable(model).values() if each.grad is not None]
    finite = torch.isfinite(loss) and all(torch.isfinite(each).all() for each in gradients)
    expect(finite, "padding on the left makes the loss or a gradient NaN")
