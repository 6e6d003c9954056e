"""envdoctor run"""

import errno
import os
import shutil
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, TextIO

from envdoctor.cli.options import FailOn, FailOnOption, Format, FormatOption
from envdoctor.cli.shared import takes_request, write
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.report import Report
from envdoctor.pipeline import Request
from envdoctor.render.plain import printable

if TYPE_CHECKING:
    from envdoctor.cluster.job_process import Ending

_REFUSED, _NOT_EXECUTABLE, _NOT_FOUND = 125, 126, 127  # as env and timeout have them
_GRACE_SECONDS = 5.0
_EXPLAINING_SECONDS = 60.0


@takes_request(project=False)
def run(request: Request, fail_on: FailOnOption = FailOn.error, output_format: FormatOption = Format.text) -> None:
    """Check a job, start it unless it would fail, and explain its failure: `envdoctor run -- torchrun train.py`.

    Output, signals and exit status are the job's own. Reports go to standard error, and a refusal exits 125.
    """
    from envdoctor.cluster.job_process import end_like, program_and_arguments, run_job

    if not request.command:
        raise EnvdoctorError("run needs the launch command, such as: envdoctor run -- torchrun train.py")
    if not 0 < request.timeout < float("inf"):
        raise EnvdoctorError("--timeout must be a positive number of seconds")
    command = program_and_arguments(request.command)
    if not shutil.which(command[0]):
        _cannot_start(
            command[0], errno.EACCES if os.sep in command[0] and os.path.lexists(command[0]) else errno.ENOENT
        )
    refused, interpreter = _check(request, fail_on, output_format)
    if refused:
        _say("the job was not started. To start it all the same, add --ignore ID or lower --fail-on.")
        sys.exit(_REFUSED)
    try:
        ending = run_job(command)
    except OSError as error:
        _cannot_start(command[0], error.errno or errno.EACCES)
    if ending.status and not ending.interrupted:
        _explain(request, interpreter, ending, output_format)
    end_like(ending.status)


def _check(request: Request, fail_on: FailOn, output_format: Format) -> tuple[bool, str | None]:
    """Is the job refused, and which interpreter was checked?"""
    from envdoctor.cluster.apart import call_apart

    def check() -> tuple[bool, str | None]:
        from envdoctor.cluster.around_job import check_before
        from envdoctor.render.progress import live_progress
        from envdoctor.render.summary import verdict_line

        with live_progress() as progress:
            report = check_before(request.in_project(), progress)
        refused = bool(report.exit_status(fail_on.value))
        with suppress(OSError):
            if output_format is Format.text and report.verdict in ("ready", "incomplete") and not refused:
                _say(f"{report.verdict}: {verdict_line(report)} ({report.environment.interpreter or '--from'})")
            else:  # a job that starts has standard output to itself
                _write(
                    report, output_format, sys.stdout if refused and output_format is not Format.text else sys.stderr
                )
        return refused, report.environment.interpreter

    try:
        return call_apart(check, request.timeout + _GRACE_SECONDS)
    except EnvdoctorError as error:
        _say(f"the job was not checked: {error}")
        return fail_on is FailOn.incomplete, None
    except Exception as error:
        _say(f"the job starts unchecked, after a fault in envdoctor itself: {error}")
        return False, None


def _explain(request: Request, interpreter: str | None, ending: "Ending", output_format: Format) -> None:
    from envdoctor.cluster.apart import call_apart

    how = f"was killed by signal {-ending.status}" if ending.status < 0 else f"exited with status {ending.status}"

    def explain() -> None:
        from envdoctor.cluster.around_job import explain_after

        report = explain_after(request, interpreter, ending)
        if output_format is not Format.json:
            _say(f"the job {how}.")
        _write(report, output_format, sys.stderr)

    try:
        call_apart(explain, min(request.timeout, _EXPLAINING_SECONDS) + _GRACE_SECONDS)
    except EnvdoctorError:
        _say(f"the job {how}, and its output does not tell why.")
    except SystemExit:  # a signal, which must not replace the job's own status
        pass
    except Exception as error:
        _say(f"the job {how}, and explaining that met a fault in envdoctor itself: {error}")


def _write(report: Report, output_format: Format, stream: TextIO) -> None:
    write(report, output_format, stream)
    stream.flush()


def _say(message: str) -> None:
    with suppress(OSError):  # not through sys.stderr, whose unwritten rest would change the exit status
        os.write(2, f"envdoctor: {printable(message)}\n".encode(errors="replace"))


def _cannot_start(program: str, number: int) -> NoReturn:
    _say(f"cannot start {program}: {os.strerror(number)}")
    sys.exit(_NOT_FOUND if number == errno.ENOENT else _NOT_EXECUTABLE)
