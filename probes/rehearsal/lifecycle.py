"""The rehearsal of a job that uses transformers: in one process, and then on its ranks."""

from __future__ import annotations

import transformers

from ..support.models import batch, enable_checkpointing, require_fp16
from ..support.steps import take_steps
from ..support.trial import Trial
from . import coverage, launch, spread
from .architecture import save_tiny_model
from .loading import BASE, load
from .setting import RehearsalSetting, choose

_TOY = dict.fromkeys(("model", "parameters", "batch_size", "sequence_length"), "the rehearsal is at toy size")


def rehearse(trial: Trial, left_out: dict[str, str]) -> str:
    job = trial.job
    trial.stage("building the model")
    setting, unsupported = choose(trial)
    require_fp16(setting.recipe, setting.device)
    model_type, obstacle = save_tiny_model(trial, BASE)
    ranks, not_on_ranks = spread.plan(trial)
    toy = {key: reason for key, reason in _TOY.items() if key in job}
    left_out = {**coverage.uncovered(job), **toy, **unsupported, **not_on_ranks, **left_out}
    if obstacle:
        left_out["model_type"] = obstacle
    if setting.trainer and transformers.AutoConfig.from_pretrained(BASE).is_encoder_decoder:
        setting = setting._replace(trainer=None)
        left_out.update({"trainer": "TRL's trainers are for decoder-only models"} if "trainer" in job else {})
    trial.leaving_out(left_out)
    # The job's own numbers stand for the smaller ones that are run.
    facts = {**setting.facts(), "model_type": model_type, **coverage.exercised(job, left_out)}
    if setting.own_loop:
        trial.exercising(**facts)
        _train_in_own_loop(trial, setting)
    else:
        trial.exercising(**{**facts, "resume": True})
        from .with_trainer import train_with_trainer  # which imports peft, broken or not

        setting = train_with_trainer(trial, setting)

    architecture = f"tiny {model_type}" + (" (the default model)" if obstacle or "model_type" not in job else "")
    if len(trial.gpus) > 1 and setting.device_map:
        left_out["device_map"] = "the model was not split across GPUs"
    return f"{architecture}, {setting}" + launch.run_if_possible(trial, ranks, left_out)


def _train_in_own_loop(trial: Trial, setting: RehearsalSetting) -> None:
    trial.stage("loading")
    model = load(setting)
    if setting.recipe.gradient_checkpointing:
        enable_checkpointing(model)
    trial.stage("training")
    take_steps(model, setting.device, setting.recipe.precision, batch(setting.device))
