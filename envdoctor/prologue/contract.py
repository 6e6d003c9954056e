"""Gives the scheduler its answer on time, with the right exit status, whatever becomes of a hook's check.

This module is imported before the check is, so it must import nothing heavy.
"""

import signal
import sys
from collections.abc import Callable
from typing import NamedTuple

from envdoctor.prologue import hooks
from envdoctor.prologue.hooks import Hook
from envdoctor.runtime.fork import ForkedCall, ForkedCallError, ForkedCallTimeout
from envdoctor.runtime.signals import record_signals
from envdoctor.runtime.threads import call_with_timeout

STOP = 10  # the check's exit status for a reason to stop the job; too much else exits with 1
WRITE_TIMEOUT_SECONDS = 1.0  # the file may be on a file system that hangs
_COULD_NOT_CHECK = 2


class Reply(NamedTuple):
    """What the scheduler gets."""

    status: int
    stdout: str
    stderr: str


class _Attempt(NamedTuple):
    """How the forked check ended."""

    status: int | str | None = None  # its exit status, if it reached one
    failure: str | None = None  # why it reached none
    signal_number: int | None = None  # the signal that interrupted it
    stdout: str = ""
    stderr: str = ""


def catch_exit(command: Callable[[], None]) -> int | str:
    """Runs the command, and returns the status that it would have exited with."""
    try:
        command()
    except SystemExit as exit_:
        return exit_.code or 0
    return 0


def supervise(hook: Hook, check: Callable[[], None], started: float, seconds: float, *, strict: bool) -> Reply:
    """Runs the check in a forked child, and returns the reply. From here on, a signal does not end this process.

    `strict` stands for --fail-on incomplete.
    """
    try:
        attempt = _attempt(check, started, seconds)
    except OSError as error:  # no process or file descriptor is available
        attempt = _Attempt(failure=str(error))
    if attempt.status in (0, STOP):
        return Reply(hook.stop_status if attempt.status == STOP else 0, attempt.stdout, attempt.stderr)
    if hook is hooks.NO_HOOK:
        return _unchecked_outside_hook(attempt)
    return _unchecked_in_hook(hook, attempt, strict=strict)


def _attempt(check: Callable[[], None], started: float, seconds: float) -> _Attempt:
    grace = min(seconds / 10, 1.0)
    status = failure = None
    with ForkedCall(lambda: catch_exit(check), started + seconds - grace, grace=grace, capture=True) as call:
        signals = record_signals()
        try:
            status = call.result(give_up=lambda: bool(signals))
        except ForkedCallTimeout:
            failure = f"no answer within {seconds:g} s"
        except ForkedCallError as error:
            failure = f"a fault in envdoctor itself: {error}"
    signal_number = signals[0] if signals else None
    if signal_number:
        failure = f"interrupted by {signal.Signals(signal_number).name}"
    stdout, stderr = (output.decode(sys.stdout.encoding, "replace") for output in (call.stdout, call.stderr))
    return _Attempt(status, failure, signal_number, stdout, stderr)


def _unchecked_outside_hook(attempt: _Attempt) -> Reply:
    """Returns the reply that `check` would give."""
    if attempt.signal_number:
        return Reply(128 + attempt.signal_number, attempt.stdout, attempt.stderr)
    # A check that reached an exit status has printed its own error.
    message = "" if attempt.failure is None else f"envdoctor: {attempt.failure}\n"
    return Reply(_COULD_NOT_CHECK, attempt.stdout, attempt.stderr + message)


def _unchecked_in_hook(hook: Hook, attempt: _Attempt, *, strict: bool) -> Reply:
    """Returns the reply to a scheduler. It never blames the node, and stops a job only if its owner asked for that."""
    stops = strict and not hook.node_only and not attempt.signal_number
    status = hook.stop_status if stops else 0
    reason = attempt.failure or "the check ended with an error"
    consequence = "the job is stopped because of --fail-on incomplete" if status else "the job goes on"
    stderr = f"{attempt.stderr}envdoctor: not checked: {reason}; {consequence}.\n"
    if status and hook is hooks.KUBERNETES:
        call_with_timeout(WRITE_TIMEOUT_SECONDS, lambda: hooks.write_termination_message(stderr))
    return Reply(status, attempt.stdout, stderr)
