"""Stands in for srun and mpirun, which start several tasks of one command."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from envdoctor.dryrun.launch.allocation import HOST, LOOPBACK, Size, count_in, current_size, task_variables
from envdoctor.dryrun.launch.settings import CannotContinue
from envdoctor.dryrun.launch.stand_ins.batch import size_of, slurm_options, slurm_variables, step_variables
from envdoctor.dryrun.launch.stand_ins.call import Call
from envdoctor.jobs.launch.wrappers import parse_options, split_wrapper

_STARTS_RANKS = re.compile(r"\b(torchrun|accelerate[ -]launch|torch\.distributed\.(run|launch))\b")
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 1.0


def srun(call: Call) -> int:
    options, command = slurm_options(call.words)
    if not command:
        return 0
    if "--multi-prog" in call.arguments or ":" in command:
        raise CannotContinue("srun starts different programs in one step, which a dry run cannot do")
    call.settings.change("scheduler", "srun runs its tasks on this machine")
    if "SLURM_JOB_ID" not in os.environ:
        os.environ.update(slurm_variables(options, call.settings))
    os.environ.update(step_variables(options))
    if options.get("--chdir"):
        os.chdir(options["--chdir"])

    def variables(task: int, tasks: int) -> dict[str, str]:
        return {
            **task_variables(tasks, task),
            **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), "0"),
            **dict.fromkeys(("SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"), str(tasks)),
            "SLURM_STEP_NUM_NODES": "1",
            "SLURM_STEP_NODELIST": HOST,
            "SLURM_LAUNCH_NODE_IPADDR": LOOPBACK,
        }

    return _run_tasks(call, command, size_of(options, current_size()), variables)


def mpirun(call: Call) -> int:
    split = split_wrapper(call.words)
    if not split or not split.command:
        print("mpirun (Open MPI) 4.1.0")  # accelerate reads it, to choose its options
        return 0
    call.settings.change("scheduler", f"{call.name} runs its tasks on this machine, without MPI")
    options, words = dict(parse_options(split.wrapper)), split.wrapper.options
    for index, word in enumerate(words[:-1]):
        if word in ("-genv", "-env", "-x") and "=" in words[index + 1]:
            name, _, value = words[index + 1].partition("=")
            os.environ[name] = value
        elif word in ("-genv", "-env") and index + 2 < len(words):
            os.environ[words[index + 1]] = words[index + 2]
    os.chdir(split.wrapper.folder or ".")
    counts = (count_in(options.get(name)) for name in ("-np", "--np", "-n", "--n", "-c", "-npernode", "-ppn", "-N"))
    size = Size(current_size().nodes, next(filter(None, counts), max(current_size().tasks, call.settings.max_ranks)))

    def variables(task: int, tasks: int) -> dict[str, str]:
        ranks = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "PMI_RANK", "MPI_LOCALRANKID")
        sizes = ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMI_SIZE", "MPI_LOCALNRANKS")
        return {**dict.fromkeys(ranks, str(task)), **dict.fromkeys(sizes, str(tasks)), "ENVDOCTOR_DRY_RUN_MPI": "1"}

    return _run_tasks(call, split.command, size, variables)


def _run_tasks(call: Call, command: Sequence[str], size: Size, variables: Callable[[int, int], dict[str, str]]) -> int:
    """Runs the tasks side by side, and returns the status of the first that fails.

    A launcher in the first task starts all of the dry run's ranks. One in another task marks that task as spare.
    """
    settings = call.settings
    has_launcher = _STARTS_RANKS.search(" ".join(command))
    tasks = 1 if has_launcher else min(size.tasks, settings.max_ranks)
    if not has_launcher and tasks < size.tasks:
        settings.change("ranks", f"{call.name} starts {tasks} of its {size.tasks} tasks")
        os.environ["ENVDOCTOR_DRY_RUN_RANKS"] = f"{tasks}/{size.tasks}"
        if "WORLD_SIZE" in os.environ:
            os.environ["WORLD_SIZE"] = str(tasks)
    if tasks > 1:
        os.environ["ENVDOCTOR_DRY_RUN_LOCAL_RANKS"] = str(tasks)  # each gets a simulated GPU
    running = {}
    for task in range(tasks):
        spare = Path(settings.scratch, f"spare-{os.getpid()}-{task}")
        own = variables(task, tasks) | ({"ENVDOCTOR_DRY_RUN_SPARE": str(spare)} if task else {})
        stdin = subprocess.DEVNULL if task else None
        running[spare] = subprocess.Popen(
            call.routed(command), env=os.environ | own, stdin=stdin, preexec_fn=os.setpgrp
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _wait(running)
    except KeyboardInterrupt:
        return 128 + signal.SIGTERM
    finally:
        for process in running.values():
            if process.poll() is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)


def _wait(running: "dict[Path, subprocess.Popen[bytes]]") -> int:
    while True:
        statuses = [process.poll() for spare, process in running.items() if not spare.exists()]
        if failed := next(filter(None, statuses), None):
            if None in statuses:  # the others may be waiting for it for ever, or about to say why they fail too
                time.sleep(_GRACE_SECONDS)
            return failed if failed > 0 else 128 - failed
        if None not in statuses:
            return 0
        time.sleep(_POLL_SECONDS)
