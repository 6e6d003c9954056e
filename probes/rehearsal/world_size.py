"""Chooses how many ranks the job is rehearsed on, and says which job facts the ranks leave out."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ..worker.trial import Trial, installed, release

STRATEGY_NAMES = {"ddp": "DDP", "fsdp": "FSDP", "fsdp2": "FSDP2", "deepspeed": "DeepSpeed"}
_RANK_FACTS = ("distributed", "zero_stage", "processes", "cpu_ram_efficient_loading")
_MAX_WORLD_SIZE = 8


def job_strategy(job: dict[str, Any]) -> str:
    return str(job.get("distributed", "deepspeed" if "zero_stage" in job else "none"))


def choose_world_size(trial: Trial) -> tuple[int, dict[str, str]]:
    """Returns the number of ranks to start, which may be 0, and the job facts that they leave out, with reasons."""
    job, strategy = trial.job, job_strategy(trial.job)
    not_exercised = {}
    if job.get("nodes", 1) > 1:
        not_exercised["nodes"] = "the rehearsal is on one machine"
    if job.get("offload"):
        not_exercised["offload"] = "no probe covers it"
    # NCCL takes one rank a GPU.
    available = min(len(trial.gpus), _MAX_WORLD_SIZE) if trial.device == "cuda" else 2
    world_size = min(max(job.get("processes", available), 2), available)
    obstacle = _obstacle(strategy, world_size, trial)
    if obstacle:
        stated = [key for key in _RANK_FACTS if job.get(key) not in (None, False, "none")]
        not_exercised.update({key: obstacle for key in stated if (key, job[key]) != ("processes", 1)})
        return 0, not_exercised
    if job.get("processes", world_size) != world_size:
        not_exercised["processes"] = f"the rehearsal has a world size of {max(world_size, 1)}"
    return max(world_size, 1), not_exercised


def _obstacle(strategy: str, world_size: int, trial: Trial) -> str | None:
    if strategy not in STRATEGY_NAMES:
        return "the job is not known to be distributed" if strategy == "none" else "no probe covers it"
    if not torch.distributed.is_available() or sys.platform != "linux":
        return "ranks are rehearsed on Linux only"
    if trial.device == "cpu" and strategy == "fsdp" and release(torch) < (2, 4):
        return "on a CPU, FSDP needs torch 2.4 or newer"
    if trial.device == "cpu" and strategy == "deepspeed" and trial.job.get("precision") == "fp16":
        return "DeepSpeed's fp16 needs a GPU"
    if strategy == "deepspeed":  # DeepSpeed also runs on a single GPU
        return None if installed("deepspeed") else "deepspeed is not installed"
    return "sharding and collectives need a second GPU" if world_size < 2 else None


def not_exercised_on_ranks(job: dict[str, Any]) -> dict[str, str]:
    """Returns the job facts that the rehearsal runs with in one process only, each with that as the reason."""
    keys = ["compile"] if job_strategy(job) == "ddp" else ["compile", "optimizer", "gradient_accumulation"]
    return {
        key: "it was rehearsed in one process, but not on the ranks"
        for key in keys
        if job.get(key) and (key, job[key]) != ("gradient_accumulation", 1)
    }
