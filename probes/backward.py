"""Checks that gradients reach every trainable weight, through gradient checkpointing."""

from .toy.models import build_model
from .toy.recipe import Recipe
from .toy.torch_only import train_plain_network
from .toy.training import train_and_check_gradients
from .worker.trial import Trial

PROBE = {"order": 30, "after": ["device"]}


def run(trial: Trial) -> str:
    recipe = Recipe.for_job(trial.job, gradient_checkpointing=True)
    if "transformers" in trial.libraries:  # the job is not known to use it
        trial.report_exercised(precision=recipe.precision, weights_dtype=recipe.weights_dtype)
        return train_plain_network(recipe, trial.device)
    trial.report_exercised(**recipe.facts())
    train_and_check_gradients(build_model(recipe, trial.device), trial.device, recipe.precision)
    return str(recipe)
