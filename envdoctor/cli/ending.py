"""How every command ends: with a message for what went wrong, the right exit status, and nothing left behind."""

import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from envdoctor.cli.streams import drop_unwritten, flush_or_drop, is_failed_write, say
from envdoctor.model.errors import EnvdoctorError
from envdoctor.render.plain import printable
from envdoctor.runtime.cleanup import sweep
from envdoctor.runtime.signals import Interruption, cause, ignore_signals

_CANNOT, _PIPE_CLOSED = 2, 128 + 13


def run_and_exit(command: Callable[[], None]) -> NoReturn:
    try:
        status = _exit_status(command)
        sys.stdout.flush()
        ignore_signals()
    except BaseException as error:
        ignore_signals()
        status = _status_after(error)
    finally:
        sweep()
    flush_or_drop()
    gc.freeze()  # spares the last collection, of all that was imported
    sys.exit(status)


def _exit_status(command: Callable[[], None]) -> int | str | None:
    try:
        command()
    except SystemExit as leaving:
        # Typer and Rich answer a closed pipe with status 1, which means findings.
        if isinstance(leaving, Interruption) or isinstance(leaving.__context__, BrokenPipeError):
            raise
        return leaving.code
    return 0


def _status_after(error: BaseException) -> int | str | None:
    if interruption := cause(error, Interruption):
        drop_unwritten(sys.stdout)  # its reader may be what is stuck
        return interruption.code
    if cause(error, BrokenPipeError):  # the reader has what it wanted, as `| head` has
        return _PIPE_CLOSED
    if isinstance(error, EnvdoctorError):
        say(printable(str(error)))
    elif isinstance(error, OSError) and is_failed_write(error):
        say(f"cannot write the output: {error.strerror}")
    else:
        with suppress(OSError):
            sys.excepthook(type(error), error, error.__traceback__)
        say("this is a fault in envdoctor, not in your environment. Please report it.")
    return _CANNOT
