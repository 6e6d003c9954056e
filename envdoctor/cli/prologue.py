"""envdoctor prologue. It runs under hook.py, which turns its exit status into the scheduler's."""

import os
import sys
from typing import Annotated

from envdoctor.cli.hook import STOP
from envdoctor.cli.options import FailOn, FailOnOption, Format, FormatOption, Option
from envdoctor.cli.shared import takes_request, write
from envdoctor.cluster import hooks
from envdoctor.cluster.hooks import Hook
from envdoctor.model.errors import EnvdoctorError
from envdoctor.pipeline import Request, run_check
from envdoctor.render import scheduler as lines

Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="NAME", help=f"One of {', '.join(hooks.NAMES)}. Usually known from the environment."),
]
Drain = Annotated[bool, Option("--drain", help="In a hook that runs as root, fail on a fault of the node.")]
AllNodes = Annotated[bool, Option("--all-nodes", help="Check every node of the job, and the nodes together.")]


@takes_request(project=False)
def prologue(
    request: Request,
    scheduler: Scheduler = None,
    drain: Drain = False,
    all_nodes: AllNodes = False,
    fail_on: FailOnOption = FailOn.error,
    output_format: FormatOption = Format.text,
) -> None:
    """Check from a scheduler's hook: Slurm's Prolog or TaskProlog, a PBS prologue, a Kubernetes init container.

    In a hook that runs as root it checks the node alone, and fails only with --drain.

    A fault in envdoctor stops no job. By default it ends within 8 s in a Prolog, 20 s in PBS and 120 s in a TaskProlog.
    """
    hook = hooks.choose_hook(scheduler, drain)
    if not 0 < request.timeout < float("inf"):
        raise EnvdoctorError("--timeout must be a positive number of seconds")
    if all_nodes and hook.may_launch:
        _check_all_nodes(request, hook, fail_on, output_format)
    about_software = _names_a_job(request) or request.probes or request.rule_folders
    unused = {
        "--all-nodes": all_nodes,
        "--drain": drain and not hook.node_only,
        "the options about an interpreter, a job or rules": hook.node_only and about_software,
    }
    if any(unused.values()):
        print(f"envdoctor: ignored in {hook.name}: {', '.join(filter(unused.get, unused))}", file=sys.stderr)
    if hook.node_only:
        stop = _check_node(request, drain and hook.stop_status > 0, fail_on, output_format)
    else:
        stop = _check_job(request, hook, fail_on, output_format)
    sys.exit(STOP if stop else 0)


def _names_a_job(request: Request) -> bool:
    return any((request.python, request.pastes, request.job_files, request.settings, request.command))


def _check_all_nodes(request: Request, hook: Hook, fail_on: FailOn, output_format: Format) -> None:
    from envdoctor.cli.all_nodes import check_all_nodes

    status = check_all_nodes(request.in_project(), output_format.value, fail_on.value)
    if status == 1 and hook is hooks.KUBERNETES:
        hooks.leave_termination_message("envdoctor: the job is stopped; the report is in the first node's log")
    sys.exit(STOP if status == 1 else status)


def _check_node(request: Request, drain: bool, fail_on: FailOn, output_format: Format) -> bool:
    from envdoctor.cluster.node import check_node, fault_of_node

    report = check_node(request.timeout, request.require_gpu, request.ignored)
    fault = fault_of_node(report, fail_on.value) if drain else None
    if output_format is Format.text:
        sys.stdout.write(lines.drain_line(fault) if fault else lines.node_lines(report))
    else:
        write(report, output_format, sys.stdout)
    return fault is not None


def _check_job(request: Request, hook: Hook, fail_on: FailOn, output_format: Format) -> bool:
    request = request.in_project()  # not in a hook that runs as root: a user can write that file
    report = run_check(request)
    in_task = hook is hooks.SLURM_TASK_PROLOG
    if in_task and report.environment.lacks("torch") and not _names_a_job(request):
        return False  # a site's TaskProlog runs before every task, and most train nothing
    stop = bool(report.exit_status(fail_on.value))
    if stop and hook is hooks.KUBERNETES:
        hooks.leave_termination_message(lines.job_lines(report, stopped=True))
    if output_format is not Format.text or hook is hooks.BY_HAND:
        write(report, output_format, sys.stdout)
    # Scripts read the output of steps, as in head=$(srun hostname), so only the batch script is told that all is well.
    elif stop or report.verdict == "warnings" or not (in_task and "SLURM_STEP_ID" in os.environ):
        brief = in_task and os.environ.get("SLURM_LOCALID", "0") != "0"
        sys.stdout.write(lines.job_lines(report, stopped=stop, brief=brief))
    return stop
