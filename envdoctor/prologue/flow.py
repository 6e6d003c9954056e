"""Decides what each hook checks, whether the result stops the job, and how much goes into the scheduler's log."""

import os
from typing import NamedTuple

from envdoctor.model.report import Report
from envdoctor.pipeline.flow import run_check
from envdoctor.pipeline.request import Request
from envdoctor.prologue import hooks
from envdoctor.prologue.hooks import Hook
from envdoctor.render.scheduler import drain_line, job_lines, node_lines


class HookOutcome(NamedTuple):
    """The result of a hook's check."""

    report: Report
    stop: bool  # the job is to be stopped, or the node drained
    log_lines: str | None  # the text for the scheduler's log; None outside a hook, where the whole report is shown


def ignored_options(request: Request, hook: Hook, *, drain: bool, all_nodes: bool) -> list[str]:
    """Names the options that were given and have no effect in this hook."""
    ignored = []
    if all_nodes and not hook.may_launch:
        ignored.append("--all-nodes")
    if drain and not hook.node_only:
        ignored.append("--drain")
    if hook.node_only and (_names_a_job(request) or request.probes or request.rule_folders):
        ignored.append("the options about an interpreter, a job or rules")
    return ignored


def check_in_hook(request: Request, hook: Hook, fail_on: str, *, drain: bool) -> HookOutcome | None:
    """Checks the node in a hook that runs as root, and the job in any other. Returns None if there is no job."""
    if hook.node_only:
        return _check_node(request, fail_on, may_drain=drain and hook.stop_status > 0)
    return _check_job(request, hook, fail_on)


def _check_node(request: Request, fail_on: str, *, may_drain: bool) -> HookOutcome:
    from envdoctor.prologue.node_check import check_node, drain_reason

    report = check_node(request.timeout, request.ignored, require_gpu=request.require_gpu)
    if may_drain and (fault := drain_reason(report, fail_on)):
        return HookOutcome(report, stop=True, log_lines=drain_line(fault))
    return HookOutcome(report, stop=False, log_lines=node_lines(report))


def _check_job(request: Request, hook: Hook, fail_on: str) -> HookOutcome | None:
    request = request.in_project()  # never in a hook that runs as root: a user can write that file
    report = run_check(request)
    # A site's TaskProlog runs before every task, and most tasks train nothing.
    if hook is hooks.SLURM_TASK_PROLOG and report.environment.lacks("torch") and not _names_a_job(request):
        return None
    stop = bool(report.exit_status(fail_on))
    if stop and hook is hooks.KUBERNETES:
        hooks.write_termination_message(job_lines(report, stopped=True))
    return HookOutcome(report, stop, _job_log_lines(report, hook, stop=stop))


def _job_log_lines(report: Report, hook: Hook, *, stop: bool) -> str | None:
    if hook is hooks.NO_HOOK:
        return None
    if hook is not hooks.SLURM_TASK_PROLOG:
        return job_lines(report, stopped=stop)
    if "SLURM_STEP_ID" in os.environ and not stop and report.verdict != "warnings":
        return ""  # scripts read the output of steps, as in head=$(srun hostname)
    is_first_task = os.environ.get("SLURM_LOCALID", "0") == "0"  # only the node's first task gives the details
    return job_lines(report, stopped=stop, brief=not is_first_task)


def _names_a_job(request: Request) -> bool:
    return any((request.python, request.pastes, request.job_files, request.settings, request.command))
