"""The rehearsal of a job that does not use transformers."""

from __future__ import annotations

from ..support.recipe import Recipe
from ..support.torch_only import train_alone
from ..support.trial import Trial
from . import coverage, launch, spread


def rehearse(trial: Trial) -> str:
    job = trial.job
    ranks, left_out = spread.plan(trial)
    tried = ["precision", "weights_dtype"]
    if spread.strategy_of(job) == "ddp":
        tried += ["distributed", "processes"]
    else:
        ranks = 0
    for key, value in job.items():
        is_off = value in ("none", False) or (key in ("processes", "nodes", "gradient_accumulation") and value == 1)
        if value == "fp8" or not (key in tried or is_off):
            left_out.setdefault(key, "the job does not use transformers, so only torch was tried")
    for key, reason in coverage.uncovered(job).items():
        left_out.setdefault(key, reason)
    trial.leaving_out(left_out)
    trial.exercising(**coverage.exercised(job, left_out))
    trial.stage("training")
    summary = train_alone(Recipe.of(job), trial.device)
    return summary + launch.run_if_possible(trial, ranks, left_out)
