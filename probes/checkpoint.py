"""Does a Trainer's checkpoint hold what was learnt, so that it loads again to the same outputs?"""

from pathlib import Path
from typing import Any

from .support.models import DTYPES, build, tiny_llama
from .support.recipe import Recipe
from .support.saved import expect_same_outputs, with_saved_adapter
from .support.steps import logits
from .support.trial import Trial, expect, require

PROBE = {
    "order": 90,
    "after": ["backward"],
    "uses": "transformers.trainer",
    "when": {"job": {"peft": ["none", "lora", "dora", "prefix", "prompt", "ia3", "other"]}},
}
_FOLDER = Path("out", "checkpoint-3")


def run(trial: Trial) -> str:
    require("transformers", "accelerate")
    from .support.trainer import train

    device = trial.device
    # Whether fp16 weights can be stepped is the unscale probe's question.
    recipe = Recipe.of(trial.job)
    recipe = recipe._replace(weights_dtype="fp32") if recipe.weights_dtype == "fp16" else recipe
    trial.exercising(**recipe.facts())
    model = build(recipe, device)
    untrained = logits(model, device, recipe.precision)
    _, steps = train(model, device, recipe.precision, batches=3, max_steps=3, save_strategy="steps", save_steps=3)
    expect(steps, "the Trainer's steps moved no weight")
    trained = logits(model, device, recipe.precision)

    expect_same_outputs(logits(_reload(recipe).to(device), device, recipe.precision), trained, untrained, recipe.exact)
    return f"{recipe}; saved, reloaded, same outputs"


def _reload(recipe: Recipe) -> Any:
    base = tiny_llama()
    if recipe.peft == "none":
        return type(base).from_pretrained(str(_FOLDER)).to(DTYPES[recipe.weights_dtype])
    return with_saved_adapter(base.to(DTYPES[recipe.weights_dtype]), _FOLDER)
