"""Lists the hooks of each scheduler, and detects which one has started envdoctor."""

import os
from contextlib import suppress
from typing import NamedTuple

from envdoctor.hardware.allocation import process_ancestry, process_name
from envdoctor.model.errors import unknown_name


class Hook(NamedTuple):
    """A place from which a scheduler runs envdoctor, and what the scheduler expects of it."""

    name: str
    default_timeout: float  # seconds
    stop_status: int = 1  # stops the job, or drains the node
    node_only: bool = False  # the scheduler runs it as root, outside the job
    may_launch: bool = False  # it may start other nodes' checks; Slurm's hooks must not call a Slurm command


NO_HOOK = Hook("none", 300.0, may_launch=True)  # a terminal or a job script
# Slurm expects its Prolog to end within MessageTimeout, 10 s; OpenPBS and NHC allow 30 s.
SLURM_PROLOG = Hook("slurm-prolog", 8.0, node_only=True)
SLURM_CONTROLLER = Hook("slurmctld", 8.0, stop_status=0, node_only=True)  # not the job's node, so it may stop nothing
SLURM_TASK_PROLOG = Hook("slurm-task-prolog", 120.0)
SLURM_SRUN_PROLOG = Hook("slurm-srun-prolog", 120.0)
PBS = Hook("pbs", 20.0, stop_status=2, node_only=True)  # 1 would abort the job; 2 requeues it
KUBERNETES = Hook("kubernetes", 300.0, may_launch=True)
NODE = Hook("node", 20.0, node_only=True)

_BY_NAME = {hook.name: hook for hook in (SLURM_PROLOG, SLURM_TASK_PROLOG, PBS, KUBERNETES, NODE, NO_HOOK)}
NAMES = ("slurm", *_BY_NAME)
_ALIASES = {"k8s": "kubernetes", "openpbs": "pbs", "torque": "pbs"}
_BY_SLURM_CONTEXT = {
    "prolog_slurmd": SLURM_PROLOG,
    "epilog_slurmd": SLURM_PROLOG,
    "prolog_slurmctld": SLURM_CONTROLLER,
    "epilog_slurmctld": SLURM_CONTROLLER,
    "prolog_task": SLURM_TASK_PROLOG,
    "prolog_srun": SLURM_SRUN_PROLOG,
}
_TERMINATION_BYTES = 4096


def choose_hook(name: str | None, *, drain: bool) -> Hook:
    """Returns the hook that --scheduler names, or else the one that is detected.

    A detected hook that runs as root wins over any name, since a mistake there is costly.
    """
    detected = detect_hook()
    if detected.node_only:
        return detected
    if name is None:
        return NODE if drain and detected is NO_HOOK else detected
    name = _ALIASES.get(name.lower(), name.lower())
    if name == "slurm":
        if detected in _BY_SLURM_CONTEXT.values():
            return detected
        return NO_HOOK if "SLURM_PROCID" in os.environ else SLURM_PROLOG
    if name not in _BY_NAME:
        raise unknown_name("scheduler", name, NAMES)
    return _BY_NAME[name]


def detect_hook() -> Hook:
    """Tells from the environment which hook is running."""
    hook = _BY_SLURM_CONTEXT.get(os.environ.get("SLURM_SCRIPT_CONTEXT", ""))
    if hook and not _context_is_inherited(hook):
        return hook
    if "PBS_JOBDIR" in os.environ and "PBS_ENVIRONMENT" not in os.environ:  # a job has both
        return PBS
    in_job = "SLURM_JOB_ID" in os.environ
    if "KUBERNETES_SERVICE_HOST" in os.environ and not in_job and os.access(_termination_log(), os.W_OK):
        return KUBERNETES
    return NO_HOOK


def _context_is_inherited(hook: Hook) -> bool:
    """Tells whether SLURM_SCRIPT_CONTEXT is left over: it stays set in the task that a hook ran before."""
    if hook is SLURM_SRUN_PROLOG:
        return "srun" not in map(process_name, process_ancestry())
    pid = os.environ.get("SLURM_TASK_PID", "")
    if hook is SLURM_TASK_PROLOG and pid.isdecimal():  # until its TaskProlog has ended, a task is still a slurmstepd
        return process_name(int(pid)) not in ("slurmstepd", "")
    return False


def _termination_log() -> str:
    return os.environ.get("ENVDOCTOR_TERMINATION_LOG") or "/dev/termination-log"


def write_termination_message(text: str) -> None:
    """Writes the reason that Kubernetes shows in the Pod's status. Only the kubelet may create the file."""
    whole_characters = text.encode(errors="backslashreplace")[:_TERMINATION_BYTES].decode(errors="ignore")
    with suppress(OSError), os.fdopen(os.open(_termination_log(), os.O_WRONLY | os.O_TRUNC), "wb") as file:
        file.write(whole_characters.encode())
