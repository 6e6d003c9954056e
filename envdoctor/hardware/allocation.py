"""What the scheduler has given this job, and which processes are the job's own."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from envdoctor.runtime.threads import call_with_timeout

_PROCESS_SECONDS = 0.5
_SHARED = ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "SLURM_SHARDS_ON_NODE")
# They serve the machine and stay on its GPUs. The kernel cuts names to 15 characters.
_DAEMONS = ("nvidia-cuda-mps", "nv-hostengine", "dcgm-exporter")


class Allotment(NamedTuple):
    job: str | None  # None outside a scheduler
    gpus: tuple[str, ...]  # as CUDA_VISIBLE_DEVICES would name them
    exclusive: bool
    nodes: int


def allotment(*, whole_node: bool) -> Allotment:
    """`whole_node`: seen from outside the job's control group, where GPUs keep the numbers that the node gives them."""
    job = os.environ.get("SLURM_JOB_ID") or os.environ.get("PBS_JOBID") or None
    named = os.environ.get("CUDA_VISIBLE_DEVICES", os.environ.get("SLURM_JOB_GPUS", "") if whole_node else "")
    gpus = tuple(each for each in map(str.strip, named.split(",")) if re.fullmatch(r"\d{1,4}|(GPU|MIG)-\S+", each))
    if not (whole_node or "PBS_JOBID" in os.environ):
        gpus = gpus[: _count("SLURM_GPUS_ON_NODE")]  # a job may have set the variable itself, to more than it has
    gpus = tuple(dict.fromkeys(gpus)) if job or whole_node else ()
    exclusive = bool(gpus) and not any(name in os.environ for name in _SHARED)
    return Allotment(job, gpus, exclusive, _count("SLURM_JOB_NUM_NODES") or 1)


def _count(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if re.fullmatch(r"[0-9]{1,9}", value) else 0


def belongs_here(pid: int, job: str | None) -> bool:
    """Is the process one of this job's, one that started us, or a daemon of the machine?"""
    if pid in lineage() or process_name(pid).startswith(_DAEMONS):
        return True
    if job is None:
        return False
    if f"/job_{job}/" in _read(pid, "cgroup"):
        return True
    return not {f"SLURM_JOB_ID={job}", f"PBS_JOBID={job}"}.isdisjoint(_read(pid, "environ").split("\0"))


def process_name(pid: int) -> str:
    return _read(pid, "comm").strip()


def lineage() -> list[int]:
    """This process, and those that started it."""
    pids = [os.getpid()]
    while parent := re.search(r"^PPid:\s*([1-9]\d*)", _read(pids[-1], "status"), re.MULTILINE):
        pids.append(int(parent[1]))
    return pids


def _read(pid: int, name: str) -> str:
    """Empty for a process that is gone, another user's, outside this container, or stuck in the driver."""
    return (call_with_timeout(_PROCESS_SECONDS, Path("/proc", str(pid), name).read_bytes) or b"").decode(
        errors="replace"
    )
