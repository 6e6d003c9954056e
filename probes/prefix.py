"""Checks that prefix tuning trains, with the job's gradient checkpointing."""

from .toy.models import build_model
from .toy.recipe import Recipe
from .toy.training import train_and_check_gradients
from .worker.trial import Trial

PROBE = {"order": 40, "after": ["device"], "when": {"job": {"peft": "prefix"}}, "default": False}


def run(trial: Trial) -> str:
    # Preparing a quantized model turns checkpointing on, unless it is told not to.
    checkpointing = trial.job.get("gradient_checkpointing", trial.job.get("quantization") in ("4bit", "8bit"))
    recipe = Recipe.for_job(trial.job)._replace(peft="prefix", gradient_checkpointing=checkpointing)
    trial.report_exercised(**recipe.facts())
    train_and_check_gradients(build_model(recipe, trial.device), trial.device, recipe.precision)
    return str(recipe)
