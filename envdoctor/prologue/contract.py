"""Whatever becomes of a hook's check, the scheduler gets an answer on time, and a status that means what it should.

It is imported before the check is, so it must stay light.
"""

import signal
import sys
from collections.abc import Callable
from typing import NamedTuple

from envdoctor.prologue import hooks
from envdoctor.prologue.hooks import Hook
from envdoctor.runtime.cleanup import ENDING_SIGNALS
from envdoctor.runtime.fork import OTHER_ENDING_SIGNALS, Fault, Late, Worker
from envdoctor.runtime.threads import within

# How the check says that it found a reason to stop. Not 1, which too much else exits with.
STOP = 10
WRITING_SECONDS = 1.0  # for a file on a file system that hangs
_CANNOT = 2
_REFUSED = "envdoctor could not do its job"  # and has said why


class Reply(NamedTuple):
    status: int
    stdout: str
    stderr: str


class _Attempt(NamedTuple):
    stop: bool = False
    trouble: str | None = None  # why nothing was checked
    interruption: int | None = None  # the signal that we were sent
    stdout: str = ""
    stderr: str = ""


def exit_status_of(check: Callable[[], None]) -> int | str | None:
    try:
        check()
    except SystemExit as leaving:
        return leaving.code or 0
    return 0


def reply_for(hook: Hook, check: Callable[[], None], started: float, seconds: float, *, strict: bool) -> Reply:
    """`strict` is --fail-on incomplete. From here on a signal no longer ends this process."""
    try:
        stop, trouble, interruption, stdout, stderr = _attempt(check, started, seconds)
    except OSError as error:  # no process or file descriptor is to be had
        stop, trouble, interruption, stdout, stderr = _Attempt(trouble=str(error))
    if trouble is None:
        return Reply(hook.stop_status if stop else 0, stdout, stderr)
    if hook is hooks.BY_HAND:
        if interruption:
            return Reply(128 + interruption, stdout, stderr)
        return Reply(_CANNOT, stdout, stderr if trouble == _REFUSED else f"{stderr}envdoctor: {trouble}\n")
    # To be unable to check is never a fault of the node, and stops a job only if its owner asked for that.
    status = hook.stop_status if strict and not hook.node_only and not interruption else 0
    consequence = "the job is stopped, for --fail-on incomplete" if status else "the job goes on"
    stderr += f"envdoctor: not checked: {trouble}; {consequence}.\n"
    if status and hook is hooks.KUBERNETES:
        within(WRITING_SECONDS, lambda: hooks.leave_termination_message(stderr))
    return Reply(status, stdout, stderr)


def _attempt(check: Callable[[], None], started: float, seconds: float) -> _Attempt:
    grace = min(seconds / 10, 1.0)
    status, trouble = None, _REFUSED
    with Worker(lambda: exit_status_of(check), started + seconds - grace, grace=grace, capture=True) as worker:
        signals = _note_signals()
        try:
            status = worker.answer(give_up=lambda: bool(signals))
        except Late:
            trouble = f"no answer within {seconds:g} s"
        except Fault as fault:
            trouble = f"a fault in envdoctor itself: {fault}"
    stdout, stderr = (output.decode(sys.stdout.encoding, "replace") for output in (worker.stdout, worker.stderr))
    if status in (0, STOP):
        return _Attempt(status == STOP, None, None, stdout, stderr)
    if signals:
        return _Attempt(False, f"interrupted by {signal.Signals(signals[0]).name}", signals[0], stdout, stderr)
    return _Attempt(False, trouble, None, stdout, stderr)


def _note_signals() -> list[int]:
    """The list that they are added to."""
    signals: list[int] = []
    for number in (*ENDING_SIGNALS, *(getattr(signal, name) for name in OTHER_ENDING_SIGNALS)):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda sent, _: signals.append(sent))
    return signals
