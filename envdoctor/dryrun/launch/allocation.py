"""The variables that describe a dry run's allocation. It has one node, and is never part of a real job."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from envdoctor.dryrun.launch.settings import LaunchSettings

HOST = "localhost"
LOOPBACK = "127.0.0.1"
# What the real job has. probes/dryrun/launchers/ranks.py reads the first.
REAL_NODES, REAL_TASKS = "ENVDOCTOR_DRY_RUN_NODES", "ENVDOCTOR_DRY_RUN_TASKS"

# With these a process would join, or answer to, the job that envdoctor itself runs in.
_OF_A_REAL_JOB = re.compile(r"(TORCHELASTIC|PET|PMIX?|OMPI_COMM|OMPI_MCA|MV2_COMM|SLURM_(STEP|SRUN))_|SLURM_STEPID$")
_ONE_RANK = {
    **dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "ROLE_RANK", "CROSS_RANK"), "0"),
    **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE", "LOCAL_SIZE"), "1"),
    "MASTER_ADDR": LOOPBACK,  # the hook chooses the port
}


class Size(NamedTuple):
    """The nodes and tasks that the real job asks for."""

    nodes: int = 1
    tasks: int = 1


def count_in(text: str | None) -> int | None:
    """Returns the number that a value starts with, such as the least of a range of nodes."""
    found = re.match(r"\d+", text or "")
    return int(found[0]) if found else None


def current_size() -> Size:
    return Size(count_in(os.environ.get(REAL_NODES)) or 1, count_in(os.environ.get(REAL_TASKS)) or 1)


def task_variables(tasks: int, task: int = 0) -> dict[str, str]:
    """Returns Slurm's variables for one of the tasks on the one node."""
    return {
        **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), "1"),
        **dict.fromkeys(("SLURM_NODELIST", "SLURM_JOB_NODELIST", "SLURMD_NODENAME"), HOST),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE"), str(tasks)),
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), str(task)),
        "SLURM_NODEID": "0",
    }


def allocation_variables(size: Size, settings: LaunchSettings) -> dict[str, str]:
    tasks = min(size.tasks, settings.max_ranks)
    return {**task_variables(tasks), REAL_NODES: str(size.nodes), REAL_TASKS: str(size.tasks)}


def outside_real_job(variables: Mapping[str, str], settings: LaunchSettings) -> dict[str, str]:
    """Returns envdoctor's own variables, without what ties them to an allocation or a rank that it runs in."""
    kept = {name: value for name, value in variables.items() if not _OF_A_REAL_JOB.match(name)}
    kept |= {name: value for name, value in _ONE_RANK.items() if name in variables}
    ranks = count_in(variables.get("WORLD_SIZE") or variables.get("OMPI_COMM_WORLD_SIZE")) or 1
    if "SLURM_JOB_ID" in variables:
        size = Size(count_in(variables.get("SLURM_NNODES")) or 1, count_in(variables.get("SLURM_NTASKS")) or 1)
        kept |= allocation_variables(size, settings)
        if "SLURM_STEP_ID" in variables:  # the command is one task of several
            kept |= task_variables(1)
            ranks = max(ranks, size.tasks)
        if size.nodes > 1:
            settings.change("scheduler", f"the job is told that it has 1 node, not {size.nodes}")
    if ranks > 1:
        kept["ENVDOCTOR_DRY_RUN_RANKS"] = f"1/{ranks}"
        settings.change("ranks", f"the command runs apart from the {ranks} ranks that envdoctor was started among")
    return kept
