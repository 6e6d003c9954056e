"""Does fp16 training with clipping get through the Trainer's scaler, when accumulation straddles an epoch's end?"""

from __future__ import annotations

from typing import Any

from .support.models import build
from .support.recipe import Recipe
from .support.trial import Trial, expect, require

PROBE = {
    "order": 50,
    "after": ["backward"],
    "uses": "transformers.trainer",
    # The last two add no job; they make it worth running while the precision is unknown.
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
    from .support.trainer import scaler_of, train

    recipe = Recipe.of(trial.job)._replace(precision="fp16")
    if recipe.weights_dtype == "bf16" and "precision" not in trial.job:
        recipe = recipe._replace(weights_dtype="fp32")  # nobody scales bf16 gradients on purpose
    accumulation = 1 if trial.job.get("gradient_accumulation") == 1 else 4
    trial.exercising(gradient_accumulation=accumulation, **recipe.facts())

    def train_on(batches: int) -> tuple[Any, int]:
        model = build(recipe, trial.device)
        options = {"gradient_accumulation_steps": accumulation, "num_train_epochs": _EPOCHS}
        return train(model, trial.device, "fp16", batches, **options)

    # Trainer and accelerate count batches separately, and have disagreed on epochs that leave a remainder...
    trainer, steps = train_on(accumulation + 2)
    expect(scaler_of(trainer)._scale is not None, "the Trainer never used its gradient scaler")
    expect(steps >= _EPOCHS - 1, f"only {steps} of {trainer.state.global_step} steps moved the weights")
    # ...and on epochs shorter than one step. Some sound Trainers take no step then, so only an error counts.
    if accumulation > 1:
        steps += train_on(accumulation - 1)[1]
    return f"{recipe}; {steps} scaled and clipped steps"
