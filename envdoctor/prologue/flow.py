"""What each hook checks, whether that stops the job, and how much there is to say."""

import os
from typing import NamedTuple

from envdoctor.model.report import Report
from envdoctor.pipeline.flow import run_check
from envdoctor.pipeline.request import Request
from envdoctor.prologue import hooks
from envdoctor.prologue.hooks import Hook


class JobCheck(NamedTuple):
    report: Report
    stop: bool
    silent: bool  # scripts read the output of steps, as in head=$(srun hostname)
    brief: bool  # the node's first task says the rest


def ignored_options(request: Request, hook: Hook, *, drain: bool, all_nodes: bool) -> list[str]:
    about_software = _names_a_job(request) or request.probes or request.rule_folders
    ignored = {
        "--all-nodes": all_nodes and not hook.may_launch,
        "--drain": drain and not hook.node_only,
        "the options about an interpreter, a job or rules": hook.node_only and about_software,
    }
    return [option for option, is_ignored in ignored.items() if is_ignored]


def check_job(request: Request, hook: Hook, fail_on: str) -> JobCheck | None:
    """None where there is no job to speak of: a site's TaskProlog runs before every task, and most train nothing."""
    request = request.in_project()  # never in a hook that runs as root: a user can write that file
    report = run_check(request)
    in_task = hook is hooks.SLURM_TASK_PROLOG
    if in_task and report.environment.lacks("torch") and not _names_a_job(request):
        return None
    stop = bool(report.exit_status(fail_on))
    silent = in_task and "SLURM_STEP_ID" in os.environ and not stop and report.verdict != "warnings"
    return JobCheck(report, stop, silent, brief=in_task and os.environ.get("SLURM_LOCALID", "0") != "0")


def _names_a_job(request: Request) -> bool:
    return any((request.python, request.pastes, request.job_files, request.settings, request.command))
