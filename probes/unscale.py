"""Checks that fp16 steps with clipping get through the Trainer's scaler, when accumulation spans an epoch's end."""

from __future__ import annotations

from typing import Any

from .toy.models import build_model
from .toy.recipe import Recipe
from .worker.trial import Trial, expect, require

PROBE = {
    "order": 50,
    "after": ["backward"],
    "uses": "transformers.trainer",
    # The last two branches add no job to the first. They select the probe while the precision is unknown.
    "when": {
        "any": [
            {"job": {"precision": "fp16"}},
            {"job": {"precision": "fp16", "weights_dtype": "fp16"}},
            {"job": {"precision": "fp16", "gradient_accumulation": ">=2"}},
        ]
    },
}
_EPOCHS = 3


def run(trial: Trial) -> str:
    require("transformers", "accelerate")
    from .toy.trainer import gradient_scaler, train

    recipe = Recipe.for_job(trial.job)._replace(precision="fp16")
    if recipe.weights_dtype == "bf16" and "precision" not in trial.job:
        recipe = recipe._replace(weights_dtype="fp32")  # nobody scales bf16 gradients on purpose
    accumulation = 1 if trial.job.get("gradient_accumulation") == 1 else 4
    trial.report_exercised(gradient_accumulation=accumulation, **recipe.facts())

    def train_on(batches: int) -> tuple[Any, int]:
        model = build_model(recipe, trial.device)
        options = {"gradient_accumulation_steps": accumulation, "num_train_epochs": _EPOCHS}
        return train(model, trial.device, "fp16", batches, **options)

    # Trainer and accelerate count batches separately, and have disagreed on epochs that leave a remainder.
    trainer, steps = train_on(accumulation + 2)
    expect(gradient_scaler(trainer)._scale is not None, "scaler-unused", "the Trainer never used its gradient scaler")
    expect(
        steps >= _EPOCHS - 1, "steps-skipped", f"only {steps} of {trainer.state.global_step} steps moved the weights"
    )
    # They have also disagreed on epochs shorter than one step. Some sound Trainers take no step then, so only an
    # exception counts.
    if accumulation > 1:
        steps += train_on(accumulation - 1)[1]
    return f"{recipe}; {steps} scaled and clipped steps"
