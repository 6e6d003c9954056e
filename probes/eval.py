"""After fp16 training, does the model evaluate both inside autocast and outside, as custom loops do?"""

from .support.models import build
from .support.recipe import Recipe
from .support.steps import difference, logits, train_by_hand
from .support.trial import Trial, expect

PROBE = {
    "order": 60,
    "after": ["backward"],
    "uses": "transformers",
    "when": {"any": [{"job": {"precision": "fp16"}}, {"job": {"weights_dtype": "fp16"}}]},
    "unless": {"any": [{"job": {"evaluation": False}}, {"job": {"precision": ["bf16", "fp8"]}}]},
}


def run(trial: Trial) -> str:
    device = trial.device
    recipe = Recipe.of(trial.job, weights_dtype="fp16")._replace(precision="fp16", fp32_trainable=False)
    trial.exercising(evaluation=True, **recipe.facts())
    model = build(recipe, device)
    train_by_hand(model, device, "fp16")
    error = difference(logits(model, device, "fp16"), logits(model, device))
    expect(error < 0.05, f"the outputs inside and outside autocast differ by {error:.0%}")
    return f"{recipe}; with and without autocast"
