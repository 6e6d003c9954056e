"""The check before a job and the explanation after it. Each runs in a forked child."""

import time
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.installed.interpreter.launch import launch_interpreter
from envdoctor.jobs.launch.command import command_start
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.report import Report, verdict_of
from envdoctor.pipeline.flow import run_check, run_explain
from envdoctor.pipeline.request import Progress, Request
from envdoctor.pipeline.with_dry_run import is_same_environment
from envdoctor.run.job_process import JobExit
from envdoctor.runtime.files import STDIN, InMemoryFile


class Precheck(NamedTuple):
    """The result of the check before a job."""

    report: Report
    doubt: str | None  # why the interpreter that was checked may not be the job's


def check_before(request: Request, progress: Progress) -> Precheck:
    """Checks the environment that the job will run in. Raises EnvdoctorError if that cannot be found."""
    if not request.dry_run:
        return _check_without_dry_run(request, progress)
    deadline = time.monotonic() + request.timeout
    try:
        report = run_check(request, progress)
    except EnvdoctorError as error:  # it cannot be contained, for example; the usual check is still worth having
        request = replace(request, dry_run=False, timeout=max(deadline - time.monotonic(), 1.0))
        report, doubt = _check_without_dry_run(request, progress)
        gaps = (f"There was no dry run: {error}", *report.unchecked)
        return Precheck(replace(report, unchecked=gaps, verdict=verdict_of(report.findings, gaps)), doubt)
    return Precheck(report, _doubt_after_dry_run(request, report, deadline + request.overtime))


def _doubt_after_dry_run(request: Request, report: Report, deadline: float) -> str | None:
    """There is no doubt of a failure that was seen, or of the interpreter that the job was seen to train in."""
    assert report.dry_run
    used = report.dry_run.interpreter
    if report.dry_run.job_failed:
        return None
    if used:
        return None if is_same_environment(used, report.environment.interpreter) else f"the dry run used {used}"
    if request.python is not None:
        return None
    try:
        choice = launch_interpreter(command_start(request.command), deadline)
    except EnvdoctorError as error:
        return str(error)
    return None if choice.certainty == "known" else choice.reason


def _check_without_dry_run(request: Request, progress: Progress) -> Precheck:
    if request.python is not None or request.pastes:
        return Precheck(run_check(request, progress), None)
    choice = launch_interpreter(command_start(request.command), time.monotonic() + request.timeout)
    if choice.certainty == "unknown":
        raise EnvdoctorError(choice.advice)
    if choice.certainty == "known" and choice.reason is None:
        request = replace(request, python=choice.python)
    report = run_check(request, progress)
    if report.environment.interpreter is None:
        raise EnvdoctorError(choice.advice)
    return Precheck(report, choice.reason if choice.certainty == "guess" else None)


def explain_after(request: Request, interpreter: str | None, job_exit: JobExit) -> Report:
    """Explains a failed job from its output. Raises EnvdoctorError if the output shows no failure.

    `interpreter` is the one that was checked.
    """
    output = job_exit.output
    if not 0 <= job_exit.status <= 128:  # a signal, or a shell's or srun's status for one
        output += f"\nThe job ended with exit status {job_exit.status}\n".encode()
    log = InMemoryFile("the job's output", output)
    pastes = () if interpreter else _without_stdin(request.pastes)
    request = replace(
        request,
        python=interpreter,
        pastes=pastes,
        job_files=_without_stdin(request.job_files),
        probes=(),
        dry_run=False,
    )
    # An unreadable job or rule folder has been reported by the check, and must not cost the explanation.
    with suppress(EnvdoctorError):
        request = request.in_project(with_job=False)
        return _explain(log, request)
    request = replace(request, command=(), job_files=(), settings=())
    with suppress(EnvdoctorError):
        return _explain(log, request)
    return _explain(log, replace(request, rule_folders=()))


def _explain(log: InMemoryFile, request: Request) -> Report:
    # The host's Python is not the job's, even if a container has the same paths.
    return run_explain(log, request, may_inspect_default=False)


def _without_stdin(paths: tuple[str, ...]) -> tuple[str, ...]:
    """Drops standard input, which the check has already read."""
    return tuple(path for path in paths if path != STDIN)
