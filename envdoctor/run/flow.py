"""The whole of run: check, start the job unless it would fail, explain its failure. No fault of ours stops it."""

import errno
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple, NoReturn

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.report import Report
from envdoctor.pipeline.request import Progress, Request
from envdoctor.run.job_process import Ending, end_like, program_and_arguments, run_job
from envdoctor.runtime.fork import call_apart

_REFUSED, _NOT_EXECUTABLE, _NOT_FOUND = 125, 126, 127  # as env and timeout have them
_GRACE_SECONDS = 5.0
_EXPLAINING_SECONDS = 60.0


class Voice(NamedTuple):
    """All but `say` are called in the worker, so that a fault in printing stops no job either."""

    say: Callable[[str], None]
    progress: Callable[[], AbstractContextManager[Progress]]
    checked: Callable[[Report, bool], None]  # and is the job refused?
    explained: Callable[[Report, str], None]  # and how the job ended


def launch(request: Request, fail_on: str, voice: Voice) -> NoReturn:
    if not request.command:
        raise EnvdoctorError("run needs the launch command, such as: envdoctor run -- torchrun train.py")
    command = program_and_arguments(request.command)
    if not shutil.which(program := command[0]):
        _cannot_start(program, errno.EACCES if os.sep in program and os.path.lexists(program) else errno.ENOENT, voice)
    checked = _check(request, fail_on, voice)
    if checked.way_past:
        voice.say(f"the job was not started. To start it all the same, {checked.way_past}.")
        sys.exit(_REFUSED)
    try:
        ending = run_job(command)
    except OSError as error:
        _cannot_start(program, error.errno or errno.EACCES, voice)
    with suppress(SystemExit):  # a signal, which must not replace the job's own status
        if ending.output_lost:
            voice.say(f"some of the job's output could not be written, and is lost: {ending.output_lost}")
        if ending.status and not ending.interrupted:
            _explain(request, checked.interpreter, ending, voice)
    end_like(ending.status)


class _Checked(NamedTuple):
    way_past: str | None = None  # if the job is refused
    interpreter: str | None = None


def _check(request: Request, fail_on: str, voice: Voice) -> _Checked:
    leniently = f"leave out --fail-on {fail_on}"

    def check() -> _Checked:
        from envdoctor.run.checks import check_before

        with voice.progress() as progress:
            report, doubt = check_before(request.in_project(), progress)
        # What is wrong in an interpreter that may not be the job's is no reason to stop the job.
        refused = fail_on == "incomplete" if doubt else bool(report.exit_status(fail_on))
        with suppress(OSError):
            voice.checked(report, refused)
        if doubt:
            if report.exit_status(fail_on) and not refused:
                voice.say(f"the job starts all the same: its own interpreter was not checked, since {doubt}.")
            return _Checked(leniently if refused else None)
        way_past = "add --ignore ID for each error" if report.verdict == "broken" else leniently
        return _Checked(way_past if refused else None, report.environment.interpreter)

    try:
        return call_apart(check, request.timeout + _GRACE_SECONDS)
    except EnvdoctorError as error:
        voice.say(f"the job was not checked: {error}")
        return _Checked(leniently if fail_on == "incomplete" else None)
    except Exception as error:
        voice.say(f"the job starts unchecked, after a fault in envdoctor itself: {error}")
        return _Checked()


def _explain(request: Request, interpreter: str | None, ending: Ending, voice: Voice) -> None:
    how = f"was killed by signal {-ending.status}" if ending.status < 0 else f"exited with status {ending.status}"

    def explain() -> None:
        from envdoctor.run.checks import explain_after

        voice.explained(explain_after(request, interpreter, ending), f"the job {how}.")

    try:
        call_apart(explain, min(request.timeout, _EXPLAINING_SECONDS) + _GRACE_SECONDS)
    except EnvdoctorError:
        voice.say(f"the job {how}, and its output does not tell why.")
    except Exception as error:
        voice.say(f"the job {how}, and explaining that met a fault in envdoctor itself: {error}")


def _cannot_start(program: str, number: int, voice: Voice) -> NoReturn:
    voice.say(f"cannot start {program}: {os.strerror(number)}")
    sys.exit(_NOT_FOUND if number == errno.ENOENT else _NOT_EXECUTABLE)
