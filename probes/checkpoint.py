"""Checks that a Trainer's checkpoint holds what was learnt: reloaded, it must give the same outputs."""

from pathlib import Path
from typing import Any

from .toy.models import DTYPES, build_model, tiny_llama
from .toy.recipe import Recipe
from .toy.saved import expect_same_outputs, load_saved_adapter
from .toy.training import logits
from .worker.trial import Trial, expect, require

PROBE = {
    "order": 90,
    "after": ["backward"],
    "uses": "transformers.trainer",
    "when": {"job": {"peft": ["none", "lora", "dora", "prefix", "prompt", "ia3", "other"]}},
}
_FOLDER = Path("out", "checkpoint-3")


def run(trial: Trial) -> str:
    require("transformers", "accelerate")
    from .toy.trainer import train

    device = trial.device
    recipe = Recipe.for_job(trial.job)
    if recipe.weights_dtype == "fp16":  # the unscale probe checks whether fp16 weights can be stepped
        recipe = recipe._replace(weights_dtype="fp32")
    trial.report_exercised(**recipe.facts())
    model = build_model(recipe, device)
    untrained = logits(model, device, recipe.precision)
    _, steps = train(model, device, recipe.precision, batches=3, max_steps=3, save_strategy="steps", save_steps=3)
    expect(steps, "weights-unchanged", "the Trainer's steps moved no weight")
    trained = logits(model, device, recipe.precision)

    reloaded = logits(_reload(recipe).to(device), device, recipe.precision)
    expect_same_outputs(reloaded, trained, untrained, exact=recipe.is_all_fp32)
    return f"{recipe}; saved, reloaded, same outputs"


def _reload(recipe: Recipe) -> Any:
    base = tiny_llama()
    if recipe.peft == "none":
        return type(base).from_pretrained(str(_FOLDER)).to(DTYPES[recipe.weights_dtype])
    return load_saved_adapter(base.to(DTYPES[recipe.weights_dtype]), _FOLDER)
