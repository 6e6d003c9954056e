"""envdoctor's signal handlers, and which of them is in charge when.

The Python API leaves its caller's handlers in charge. In the command, they follow one another:

    At start-up             The defaults. Nothing needs cleaning up yet.
    During a command        `unwind_on_interrupts`: SIGINT, SIGTERM and SIGHUP raise Interruption.
      while it checks       `enforce_timeout`: SIGALRM is --timeout.
      in a critical step    `defer_signals`: a signal waits until a new process or file is registered for cleanup.
    From the first fork     `unwind_on_ending_signals`: every ending signal raises Interruption.
      in the forked child   The same, but SIGALRM kills a child that outlives its deadline (runtime/fork.py).
      in a hook's parent    `record_signals`: a signal is only noted, since the scheduler must still get its answer.
    While `run`'s job runs  run/forwarding.py passes every signal on to the job, and then restores the handlers.
    At the exit             `ignore_interrupts`, so that the cleanup is not cut short.

A signal that envdoctor inherits as ignored, as under nohup, does not interrupt it.
"""

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from envdoctor.model.errors import EnvdoctorError


def _available(*names: str) -> tuple[signal.Signals, ...]:
    return tuple(getattr(signal, name) for name in names if hasattr(signal, name))


INTERRUPTS = _available("SIGINT", "SIGTERM", "SIGHUP")
# All that a terminal or a scheduler may end a process with. Users choose which one warns of a time limit.
ENDING_SIGNALS = (*INTERRUPTS, *_available("SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM"))

TIMEOUT_GRACE_SECONDS = 10.0  # lets a check that met its own deadline end its probes and report what it has
_LONGEST_TIMER_SECONDS = 10.0**8  # that every system accepts
_RESEND_DELAY_SECONDS = 0.01


class Interruption(SystemExit):
    """A signal, raised as an exception so that the stack unwinds. Its exit status is the one that a shell reports."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


class _TimedOut(BaseException):
    """--timeout has passed. Were it an Exception, the running check would count as crashed and the next would start."""


def unwind_on_interrupts() -> None:
    """Makes SIGINT, SIGTERM and SIGHUP raise Interruption."""
    sys.unraisablehook = _resend_if_dropped
    for number in INTERRUPTS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _unwind)


def unwind_on_ending_signals() -> None:
    """In a process that unwinds on interrupts, makes the other ending signals raise Interruption too."""
    if signal.getsignal(signal.SIGTERM) is _unwind:
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, _unwind)


def ignore_interrupts() -> None:
    for number in INTERRUPTS:
        signal.signal(number, signal.SIG_IGN)


def record_signals() -> list[int]:
    """Stops the ending signals from ending this process. Returns the list that they are appended to instead."""
    received: list[int] = []
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda sent, _: received.append(sent))
    return received


@contextmanager
def defer_signals() -> Iterator[None]:
    """Delays the Python handlers of ending signals until the block ends.

    A signal mask would not do: another thread could take the signal, and children would inherit the mask.
    """
    deferred: list[int] = []
    numbers = ENDING_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    try:
        for number in handlers:
            signal.signal(number, lambda sent, _: deferred.append(sent))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for sent in deferred:
            signal.raise_signal(sent)


@contextmanager
def enforce_timeout(seconds: float, overtime: float = 0.0) -> Iterator[None]:
    """Ends the block soon after --timeout, even where no deadline is checked: in a silent pipe or a slow parser."""
    if sys.platform == "win32":
        yield
        return
    previous = signal.signal(signal.SIGALRM, _time_out)
    delay = min(seconds, _LONGEST_TIMER_SECONDS) + overtime + TIMEOUT_GRACE_SECONDS
    # The timer repeats, since Python drops an exception that is raised in a finalizer.
    signal.setitimer(signal.ITIMER_REAL, delay, TIMEOUT_GRACE_SECONDS)
    try:
        yield
    except _TimedOut:
        raise EnvdoctorError(
            f"gave up after --timeout {seconds:g}: an input did not end, or was too slow to read"
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def find_interruption(error: BaseException | None) -> Interruption | None:
    """Returns the Interruption that this error is, or that was being handled when it was raised."""
    while error is not None and not isinstance(error, Interruption):
        error = error.__context__
    return error


def _time_out(_number: int, _frame: FrameType | None) -> None:
    raise _TimedOut


def _unwind(number: int, frame: FrameType | None) -> None:
    if _would_drop_exception(frame):
        _resend_soon(number)
    elif not find_interruption(sys.exc_info()[1]):  # a second signal must not cut the cleanup short
        raise Interruption(number)


def _would_drop_exception(frame: FrameType | None) -> bool:
    """Tells whether the frame is in the unraisable hook or in an import.

    A compiled module may swallow an exception that is raised while it loads, and then crash. msgspec does.
    """
    while frame:
        if frame.f_code is _resend_if_dropped.__code__ or frame.f_code.co_name == "_find_and_load":
            return True
        frame = frame.f_back
    return False


def _resend_if_dropped(dropped: "sys.UnraisableHookArgs") -> None:
    """Sends a signal again if its Interruption was raised in a finalizer, where Python drops it."""
    if isinstance(dropped.exc_value, Interruption):
        _resend_soon(dropped.exc_value.number)
    else:
        sys.__unraisablehook__(dropped)


def _resend_soon(number: int) -> None:
    def resend() -> None:
        time.sleep(_RESEND_DELAY_SECONDS)
        os.kill(os.getpid(), number)

    _thread.start_new_thread(resend, ())  # threading takes locks, which the interrupted code may hold
