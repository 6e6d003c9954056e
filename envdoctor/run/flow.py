"""Checks a job, starts it unless it would fail, and explains its failure. A fault in envdoctor never stops the job."""

import errno
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple, NoReturn

from envdoctor.jobs.launch.program_files import program_and_arguments
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.report import Report
from envdoctor.pipeline.request import Progress, Request
from envdoctor.run.job_process import JobExit, exit_like_job, run_job
from envdoctor.runtime.debug import log_fault, with_debug_hint
from envdoctor.runtime.fork import ForkedCallError, run_forked

_REFUSED, _NOT_EXECUTABLE, _NOT_FOUND = 125, 126, 127  # the exit statuses of env and timeout
_GRACE_SECONDS = 5.0
_CLEANUP_SECONDS = 20.0
_EXPLAIN_TIMEOUT_SECONDS = 60.0


class Reporter(NamedTuple):
    """The functions that show progress and results. Reports are printed in the forked child, where a fault is safe."""

    message: Callable[[str], None]
    progress: Callable[[], AbstractContextManager[Progress]]
    passed: Callable[[Report], None]  # the report on a job that will start
    refused: Callable[[Report], None]  # the report on a job that will not
    explained: Callable[[Report, str], None]  # the report on a failed job, and a sentence on how it ended


class _Decision(NamedTuple):
    """Whether the job may start."""

    refused: bool = False
    override_hint: str = ""  # how to start a refused job
    interpreter: str | None = None  # the job's own, if that is what was checked


def check_and_run(request: Request, fail_on: str, reporter: Reporter) -> NoReturn:
    """Does the whole of `envdoctor run`, and exits as the job did."""
    if not request.command:
        raise EnvdoctorError("run needs the launch command, such as: envdoctor run -- torchrun train.py")
    command = program_and_arguments(request.command)
    program = command[0]
    if not shutil.which(program):
        exists = os.sep in program and os.path.lexists(program)
        _exit_cannot_start(program, errno.EACCES if exists else errno.ENOENT, reporter)
    decision = _decide(request, fail_on, reporter)
    if decision.refused:
        reporter.message(f"the job was not started. To start it anyway, {decision.override_hint}.")
        sys.exit(_REFUSED)
    try:
        job_exit = run_job(command)
    except OSError as error:
        _exit_cannot_start(program, error.errno or errno.EACCES, reporter)
    with suppress(SystemExit):  # a signal, which must not replace the job's own status
        if job_exit.write_error:
            reporter.message(f"some of the job's output could not be written, and is lost: {job_exit.write_error}")
        if job_exit.status and not job_exit.interrupted:
            _explain(request, decision.interpreter, job_exit, reporter)
    exit_like_job(job_exit.status)


def _decide(request: Request, fail_on: str, reporter: Reporter) -> _Decision:
    """Runs the check in a forked child. A job that could not be checked starts, unless --fail-on forbids that."""
    try:
        seconds = request.timeout + request.overtime + _GRACE_SECONDS
        if request.dry_run:  # after a signal, the child has the job's processes to end and its files to remove
            return run_forked(lambda: _check(request, fail_on, reporter), seconds, grace=_CLEANUP_SECONDS)
        return run_forked(lambda: _check(request, fail_on, reporter), seconds)
    except EnvdoctorError as error:
        reporter.message(f"the job was not checked: {error}")
        return _Decision(fail_on == "incomplete", _without_fail_on(fail_on))
    except Exception as error:
        reporter.message(f"the job starts unchecked, after a fault in envdoctor itself: {_describe_fault(error)}")
        return _Decision()


def _check(request: Request, fail_on: str, reporter: Reporter) -> _Decision:
    from envdoctor.run.checks import check_before

    with reporter.progress() as progress:
        report, doubt = check_before(request.in_project(), progress)
    failed = bool(report.exit_status(fail_on))
    # What is wrong in an interpreter that may not be the job's is no reason to stop the job.
    refused = (fail_on == "incomplete") if doubt else failed
    show = reporter.refused if refused else reporter.passed
    with suppress(OSError):
        show(report)
    if doubt:
        if failed and not refused:
            reporter.message(f"the job starts all the same: its own interpreter was not checked, since {doubt}.")
        return _Decision(refused, _without_fail_on(fail_on))
    hint = "add --ignore ID for each error" if report.verdict == "broken" else _without_fail_on(fail_on)
    return _Decision(refused, hint, report.environment.interpreter)


def _without_fail_on(fail_on: str) -> str:
    return f"leave out --fail-on {fail_on}"


def _explain(request: Request, interpreter: str | None, job_exit: JobExit, reporter: Reporter) -> None:
    """Explains the job's failure in a forked child."""
    status = job_exit.status
    ending = f"the job was killed by signal {-status}" if status < 0 else f"the job exited with status {status}"

    def explain() -> None:
        from envdoctor.run.checks import explain_after

        reporter.explained(explain_after(request, interpreter, job_exit), f"{ending}.")

    try:
        run_forked(explain, min(request.timeout, _EXPLAIN_TIMEOUT_SECONDS) + _GRACE_SECONDS)
    except EnvdoctorError:
        reporter.message(f"{ending}, and its output does not tell why.")
    except Exception as error:
        reporter.message(
            f"{ending}. There is no explanation, because of a fault in envdoctor itself: {_describe_fault(error)}"
        )


def _describe_fault(error: Exception) -> str:
    """Describes a fault, and logs it unless the forked child has done so."""
    if isinstance(error, ForkedCallError):
        return str(error)
    log_fault("the check crashed outside its forked child", error)
    return with_debug_hint(f"{type(error).__name__}: {error}")


def _exit_cannot_start(program: str, error_number: int, reporter: Reporter) -> NoReturn:
    reporter.message(f"cannot start {program}: {os.strerror(error_number)}")
    sys.exit(_NOT_FOUND if error_number == errno.ENOENT else _NOT_EXECUTABLE)
