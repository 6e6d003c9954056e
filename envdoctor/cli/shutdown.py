"""Ends every command: with a message for what went wrong, the right exit status, and nothing left behind."""

import gc
import sys
from collections.abc import Callable
from typing import NoReturn

from envdoctor.cli.streams import discard_unwritten, flush_or_discard, is_failed_write, print_message
from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.cleanup import cleanup_all
from envdoctor.runtime.debug import log_fault, with_debug_hint
from envdoctor.runtime.signals import Interruption, find_interruption, ignore_interrupts

_COULD_NOT_CHECK = 2
_BROKEN_PIPE = 128 + 13


def run_and_exit(command: Callable[[], None]) -> NoReturn:
    """Runs the command, and exits with its status or with the one for the exception that ended it."""
    try:
        status = _exit_status(command)
        sys.stdout.flush()
        ignore_interrupts()
    except BaseException as error:
        ignore_interrupts()
        status = _report_error(error)
    finally:
        cleanup_all()
    flush_or_discard()
    gc.freeze()  # skips the final collection of all that was imported
    sys.exit(status)


def _exit_status(command: Callable[[], None]) -> int | str | None:
    try:
        command()
    except SystemExit as exit_:
        # Typer and Rich answer a closed pipe with status 1, which here means findings.
        if isinstance(exit_, Interruption) or isinstance(exit_.__context__, BrokenPipeError):
            raise
        return exit_.code
    return 0


def _report_error(error: BaseException) -> int | str | None:
    """Prints what went wrong, if the user needs to be told, and returns the exit status."""
    if interruption := find_interruption(error):
        discard_unwritten(sys.stdout)  # its reader may be what is stuck
        return interruption.code
    if _follows_broken_pipe(error):  # the reader has what it wanted, as with `| head`
        return _BROKEN_PIPE
    if isinstance(error, EnvdoctorError):
        print_message(str(error))
    elif isinstance(error, OSError) and is_failed_write(error):
        print_message(f"cannot write the output: {error.strerror}")
    else:
        log_fault("the command crashed", error)
        print_message(with_debug_hint(f"crashed with {type(error).__name__}: {error}"))
        print_message("this is a fault in envdoctor, not in your environment. Please report it.")
    return _COULD_NOT_CHECK


def _follows_broken_pipe(error: BaseException | None) -> bool:
    """Tells whether this is a BrokenPipeError, or was raised while one was being handled."""
    return error is not None and (isinstance(error, BrokenPipeError) or _follows_broken_pipe(error.__context__))
