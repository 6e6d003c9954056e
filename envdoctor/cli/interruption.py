"""Turns a signal into an exception, so that a run unwinds."""

import os
import signal
import sys
import threading
from typing import TypeVar

from envdoctor.knowledge.leftovers import ENDING_SIGNALS

Error = TypeVar("Error", bound=BaseException)
_AGAIN_AFTER_SECONDS = 0.01


class Interruption(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


def unwind_on_signals() -> None:
    sys.unraisablehook = _send_again_if_lost
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _unwind)


def ignore_signals() -> None:
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def cause(error: BaseException | None, kind: type[Error]) -> Error | None:
    """The error itself, or one that it has replaced, if that is of this kind."""
    return error if error is None or isinstance(error, kind) else cause(error.__context__, kind)


def _unwind(number: int, _frame: object) -> None:
    if not cause(sys.exc_info()[1], Interruption):  # a second signal must not cut the clean-up short
        raise Interruption(number)


def _send_again_if_lost(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops what is raised in a finalizer, and every import runs one."""
    if isinstance(lost.exc_value, Interruption):
        timer = threading.Timer(_AGAIN_AFTER_SECONDS, os.kill, [os.getpid(), lost.exc_value.number])
        timer.daemon = True
        timer.start()
    else:
        sys.__unraisablehook__(lost)
