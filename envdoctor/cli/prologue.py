"""envdoctor prologue. It runs under hook.py, which turns its exit status into the scheduler's."""

import sys
from typing import Annotated

from envdoctor.cli.options import FailOn, FailOnOption, Format, FormatOption, Option
from envdoctor.cli.output import write
from envdoctor.cli.request_options import takes_request
from envdoctor.cli.streams import say
from envdoctor.pipeline.request import Request
from envdoctor.prologue import hooks
from envdoctor.prologue.contract import STOP
from envdoctor.prologue.flow import check_job, ignored_options
from envdoctor.prologue.hooks import Hook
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
    if ignored := ignored_options(request, hook, drain=drain, all_nodes=all_nodes):
        say(f"ignored in {hook.name}: {', '.join(ignored)}")
    if all_nodes and hook.may_launch:
        stop = _check_all_nodes(request, hook, fail_on, output_format)
    elif hook.node_only:
        stop = _check_node(request, drain and hook.stop_status > 0, fail_on, output_format)
    else:
        stop = _check_job(request, hook, fail_on, output_format)
    sys.exit(STOP if stop else 0)


def _check_all_nodes(request: Request, hook: Hook, fail_on: FailOn, output_format: Format) -> bool:
    from envdoctor.cli.all_nodes import check_all_nodes

    stop = check_all_nodes(request.in_project(), output_format, fail_on)
    if stop and hook is hooks.KUBERNETES:
        hooks.leave_termination_message("envdoctor: the job is stopped; the report is in the first node's log")
    return stop


def _check_node(request: Request, drain: bool, fail_on: FailOn, output_format: Format) -> bool:
    from envdoctor.prologue.node_check import check_node, fault_of_node

    report = check_node(request.timeout, request.require_gpu, request.ignored)
    fault = fault_of_node(report, fail_on.value) if drain else None
    if output_format is Format.text:
        sys.stdout.write(lines.drain_line(fault) if fault else lines.node_lines(report))
    else:
        write(report, output_format, sys.stdout)
    return fault is not None


def _check_job(request: Request, hook: Hook, fail_on: FailOn, output_format: Format) -> bool:
    if not (checked := check_job(request, hook, fail_on.value)):
        return False
    if checked.stop and hook is hooks.KUBERNETES:
        hooks.leave_termination_message(lines.job_lines(checked.report, stopped=True))
    if output_format is not Format.text or hook is hooks.BY_HAND:
        write(checked.report, output_format, sys.stdout)
    elif not checked.silent:
        sys.stdout.write(lines.job_lines(checked.report, stopped=checked.stop, brief=checked.brief))
    return checked.stop
