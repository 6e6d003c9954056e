"""How many ranks the job can be rehearsed on here, and what they leave out."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ..support.models import release
from ..support.trial import Trial, installed

STRATEGY_NAMES = {"ddp": "DDP", "fsdp": "FSDP", "fsdp2": "FSDP2", "deepspeed": "DeepSpeed"}
_OF_RANKS = ("distributed", "zero_stage", "processes", "cpu_ram_efficient_loading")
_MOST_RANKS = 8


def strategy_of(job: dict[str, Any]) -> str:
    return str(job.get("distributed", "deepspeed" if "zero_stage" in job else "none"))


def plan(trial: Trial) -> tuple[int, dict[str, str]]:
    """How many ranks to start, and the job facts that they leave out."""
    job, strategy = trial.job, strategy_of(trial.job)
    left_out = {}
    if job.get("nodes", 1) > 1:
        left_out["nodes"] = "the rehearsal is on one machine"
    if job.get("offload"):
        left_out["offload"] = "no probe covers it"
    # NCCL takes one rank a GPU.
    available = min(len(trial.gpus), _MOST_RANKS) if trial.device == "cuda" else 2
    ranks = min(max(job.get("processes", available), 2), available)
    obstacle = _obstacle(strategy, ranks, trial)
    if obstacle:
        stated = [key for key in _OF_RANKS if job.get(key) not in (None, False, "none")]
        left_out.update({key: obstacle for key in stated if (key, job[key]) != ("processes", 1)})
        return 0, left_out
    if job.get("processes", ranks) != ranks:
        left_out["processes"] = f"{ranks} were run"
    return max(ranks, 1), left_out


def _obstacle(strategy: str, ranks: int, trial: Trial) -> str | None:
    if strategy not in STRATEGY_NAMES:
        return "the job is not known to be distributed" if strategy == "none" else "no probe covers it"
    if not torch.distributed.is_available() or sys.platform != "linux":
        return "ranks are rehearsed on Linux only"
    if trial.device == "cpu" and strategy == "fsdp" and release(torch) < (2, 4):
        return "on this torch FSDP needs GPUs"
    if trial.device == "cpu" and strategy == "deepspeed" and trial.job.get("precision") == "fp16":
        return "DeepSpeed's fp16 needs a GPU"
    if strategy == "deepspeed":  # which also runs on a single GPU
        return None if installed("deepspeed") else "deepspeed is not installed"
    return "sharding and collectives need a second GPU" if ranks < 2 else None


def simplifications(job: dict[str, Any]) -> dict[str, str]:
    """The job facts that were run in one process, and not on the ranks."""
    keys = ["compile"] if strategy_of(job) == "ddp" else ["compile", "optimizer", "gradient_accumulation"]
    return {
        key: "run in one process only"
        for key in keys
        if job.get(key) and (key, job[key]) != ("gradient_accumulation", 1)
    }
