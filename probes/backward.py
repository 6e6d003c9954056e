"""Do gradients reach every trainable weight, through gradient checkpointing?"""

from .support.models import build
from .support.recipe import Recipe
from .support.steps import train_by_hand
from .support.torch_only import train_alone
from .support.trial import Trial

PROBE = {"order": 30, "after": ["device"]}


def run(trial: Trial) -> str:
    recipe = Recipe.of(trial.job, gradient_checkpointing=True)
    if "transformers" in trial.libraries:  # the job is not known to use it
        trial.exercising(precision=recipe.precision, weights_dtype=recipe.weights_dtype)
        return train_alone(recipe, trial.device)
    trial.exercising(**recipe.facts())
    train_by_hand(build(recipe, trial.device), trial.device, recipe.precision)
    return str(recipe)
