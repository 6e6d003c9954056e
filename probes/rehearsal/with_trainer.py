"""The life of a job under a trainer: load, train, evaluate, save, resume; then its invariants."""

from __future__ import annotations

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ..support.saved import expect_same_outputs, with_saved_adapter
from ..support.steps import difference, logits
from ..support.trainer import Steps, fit, precision_of
from ..support.trial import Trial, expect
from . import invariants
from .loading import load, load_base
from .setting import RehearsalSetting
from .trainers import make_trainer

_STEPS, _RESUME_AT = 12, 7


def train_with_trainer(trial: Trial, setting: RehearsalSetting) -> RehearsalSetting:
    """Returns the setting as the trainer really ran it."""
    setting, steps = _train_and_save(trial, setting)
    with nullcontext() if trial.job.get("resume") else trial.only_a_warning():
        trial.stage("resuming")
        _resume(trial, setting, steps)
    trial.stage("checking invariants")
    with trial.only_a_warning():  # most jobs pad on the right, as the training above did
        invariants.left_padding(setting)
    if setting.recipe.gradient_checkpointing:
        invariants.checkpointing(setting)
    if setting.gradient_accumulation > 1:
        with trial.only_a_warning():  # such a job still learns, only not quite what it should
            invariants.accumulation(setting)
    return setting


def _trainer(model: Any, setting: RehearsalSetting, folder: str) -> Any:
    return make_trainer(
        model, setting, output_dir=folder, max_steps=_STEPS, save_strategy="steps", save_steps=_RESUME_AT
    )


def _train_and_save(trial: Trial, setting: RehearsalSetting) -> tuple[RehearsalSetting, Steps]:
    device, recipe = setting.device, setting.recipe
    trial.stage("loading")
    model = load(setting)
    untrained = logits(model, device, recipe.precision)
    trainer = _trainer(model.train(), setting, "out")
    recipe = recipe._replace(precision=precision_of(trainer, recipe.precision))
    setting = setting._replace(recipe=recipe)

    trial.stage("compiling and training" if setting.compile else "training")
    steps = fit(trainer, device, recipe.precision)
    if not steps.taken and recipe.gradient_checkpointing:
        invariants.checkpointing(setting)  # the likeliest cause, and it says so
    expect(steps.taken >= _STEPS // 2, f"only {steps.taken} of {_STEPS} steps moved the weights")
    if trial.job.get("evaluation", True):
        trial.stage("evaluating")
        loss = trainer.evaluate()["eval_loss"]
        expect(math.isfinite(loss), f"the evaluation loss is {loss}")

    trial.stage("saving")
    trainer.save_model("final")
    if recipe.peft == "none":
        reloaded = load_base(setting, "final")
    else:
        reloaded = with_saved_adapter(load_base(setting), Path("final"))
        reloaded = reloaded if setting.quantization != "none" else reloaded.to(device)
    outputs = [logits(each, device, recipe.precision) for each in (reloaded, model)]
    expect_same_outputs(outputs[0], outputs[1], untrained, recipe.exact and setting.quantization == "none")
    return setting, steps


def _resume(trial: Trial, setting: RehearsalSetting, original: Steps) -> None:
    trainer = _trainer(load(setting), setting, "resumed")
    checkpoint = str(Path("out", f"checkpoint-{_RESUME_AT}"))
    resumed = fit(trainer, setting.device, setting.recipe.precision, resume_from_checkpoint=checkpoint)

    def drift(step: int) -> float:
        return difference(resumed.weights[step] - original.weights[0], original.weights[step] - original.weights[0])

    expect(min(resumed.weights) == _RESUME_AT, f"a run that was saved at step {_RESUME_AT} resumes elsewhere")
    restored = drift(_RESUME_AT) < 0.02
    problem = f"a resumed run starts {drift(_RESUME_AT):.0%} away from the saved weights"
    if len(getattr(trainer.model, "peft_config", ())) > 1:
        with trial.only_a_warning():  # TRL adds the second to a PeftModel, and a job may give it a peft_config instead
            expect(restored, f"with a second adapter, {problem}")
    else:
        expect(restored, problem)
    if restored and trial.job.get("resume") and setting.trainer != "grpo":  # which samples its data anew
        # Many releases only see the rest of the data in another order, which matters to few.
        with trial.only_a_warning():
            end = min(max(resumed.weights), max(original.weights))
            exact = setting.recipe.exact and setting.quantization == "none" and setting.device == "cpu"
            expect(drift(end) < (0.01 if exact else 0.1), f"a resumed run ends {drift(end):.0%} away from the original")
