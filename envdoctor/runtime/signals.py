"""Turns a signal into an exception, so that a run unwinds."""

import _thread
import os
import signal
import sys
import time
from types import FrameType
from typing import TypeVar

from envdoctor.runtime.cleanup import ENDING_SIGNALS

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


def _unwind(number: int, frame: FrameType | None) -> None:
    if _would_be_lost(frame):
        _thread.start_new_thread(_send_soon, (number,))
    elif not cause(sys.exc_info()[1], Interruption):  # a second signal must not cut the clean-up short
        raise Interruption(number)


def _would_be_lost(frame: FrameType | None) -> bool:
    """A compiled module may swallow what is raised while it loads, and then crash: msgspec does."""
    while frame:
        if frame.f_code is _send_again_if_lost.__code__ or frame.f_code.co_name == "_find_and_load":
            return True
        frame = frame.f_back
    return False


def _send_again_if_lost(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops what is raised in a finalizer."""
    if isinstance(lost.exc_value, Interruption):
        # threading takes locks, which the interrupted code may hold.
        _thread.start_new_thread(_send_soon, (lost.exc_value.number,))
    else:
        sys.__unraisablehook__(lost)


def _send_soon(number: int) -> None:
    time.sleep(_AGAIN_AFTER_SECONDS)
    os.kill(os.getpid(), number)
