"""The table of programs that a dry run stands in for.

A stand-in returns an exit status, or a command to run in its place, or None to let the real program run.
"""

from collections.abc import Callable

from envdoctor.dryrun.launch.stand_ins import batch, jupyter, nvidia_smi, packages, remote, slurm_queries, tasks
from envdoctor.dryrun.launch.stand_ins.call import Call
from envdoctor.jobs.launch.env_wrappers import CONTAINER_PROGRAMS
from envdoctor.jobs.launch.wrappers import MPI_LAUNCHERS, split_wrapper

StandIn = Callable[[Call], list[str] | int | None]


def _envdoctor(call: Call) -> list[str] | int:
    """A job may check itself as it starts. The probes of that check must not pass for the job's training."""
    call.settings.change("scheduler", "envdoctor's own check inside the job is skipped")
    split = split_wrapper(call.words)
    return call.routed(split.command) if split and split.command else 0


# A job may use these on a cluster that this machine is no part of.
ALWAYS_ON_PATH: dict[str, StandIn] = {
    **dict.fromkeys(("sbatch", "qsub", "bsub"), batch.submit),
    "salloc": batch.salloc,
    "srun": tasks.srun,
    **dict.fromkeys(MPI_LAUNCHERS, tasks.mpirun),
    "scontrol": slurm_queries.scontrol,
    **dict.fromkeys(slurm_queries.SKIPPED, slurm_queries.skip),
    **dict.fromkeys(("ssh", "pdsh"), remote.ssh),
    **dict.fromkeys(("module", "ml"), packages.module),
    **dict.fromkeys(("jupyter", "jupyter-nbconvert", "jupyter-execute", "nbconvert", "papermill"), jupyter.jupyter),
    "nvidia-smi": nvidia_smi.nvidia_smi,
}
STAND_INS: dict[str, StandIn] = {
    **ALWAYS_ON_PATH,
    **dict.fromkeys(packages.INSTALLERS, packages.installer),
    **dict.fromkeys(("uv", "uvx"), packages.uv),
    "sudo": packages.sudo,
    **dict.fromkeys(CONTAINER_PROGRAMS, remote.container),
    **dict.fromkeys(remote.CLOUD_LAUNCHERS, remote.cloud),
    "envdoctor": _envdoctor,
}
