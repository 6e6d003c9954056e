"""Checks that a model trained in fp16 evaluates both inside autocast and outside it, as custom loops do."""

from .toy.models import build_model
from .toy.recipe import Recipe
from .toy.training import logits, relative_error, train_and_check_gradients
from .worker.trial import Trial, expect

PROBE = {
    "order": 60,
    "after": ["backward"],
    "uses": "transformers",
    "when": {"any": [{"job": {"precision": "fp16"}}, {"job": {"weights_dtype": "fp16"}}]},
    "unless": {"any": [{"job": {"evaluation": False}}, {"job": {"precision": ["bf16", "fp8"]}}]},
}


def run(trial: Trial) -> str:
    device = trial.device
    recipe = Recipe.for_job(trial.job, weights_dtype="fp16")._replace(precision="fp16", fp32_trainable=False)
    trial.report_exercised(evaluation=True, **recipe.facts())
    model = build_model(recipe, device)
    train_and_check_gradients(model, device, "fp16")
    error = relative_error(logits(model, device, "fp16"), logits(model, device))
    expect(error < 0.05, "autocast-changes-outputs", f"the outputs inside and outside autocast differ by {error:.0%}")
    return f"{recipe}; with and without autocast"
