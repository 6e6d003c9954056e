"""Calls a function in a copy of this process, so that neither its crash nor its hang is ours."""

import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, NoReturn, TypeVar

from envdoctor.model.errors import EnvdoctorError

Answer = TypeVar("Answer")
_GRACE_SECONDS = 2.0


class Fault(Exception):
    """envdoctor itself crashed or hung."""


class Apart(Generic[Answer]):
    """The call begins at once. Start it before any thread."""

    def __init__(self, function: Callable[[], Answer]) -> None:
        self._pipe, theirs = os.pipe()
        self._process = os.fork()
        if self._process == 0:
            _answer(function, theirs)
        os.close(theirs)

    def __enter__(self) -> "Apart[Answer]":
        return self

    def __exit__(self, *_: object) -> None:
        """It is given a moment to end its own children, and is never waited for beyond that."""
        os.close(self._pipe)
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.kill(self._process, number)
            if self._ended_by(time.monotonic() + _GRACE_SECONDS):
                break

    def _ended_by(self, deadline: float) -> bool:
        with suppress(ChildProcessError):  # where SIGCHLD is ignored
            while not os.waitpid(self._process, os.WNOHANG)[0]:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.002)
        return True

    def answer(self, deadline: float) -> Answer:
        """Raises the function's EnvdoctorError, and Fault for anything else that went wrong."""
        data = b""
        while select.select([self._pipe], [], [], min(max(deadline - time.monotonic(), 0), 10**6))[0]:
            if part := os.read(self._pipe, 2**20):
                data += part
                continue
            if not data:
                raise Fault("it crashed")
            outcome: Answer | Exception = pickle.loads(data)
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        raise Fault("it did not finish in time")


def call_apart(function: Callable[[], Answer], seconds: float) -> Answer:
    if sys.platform == "win32":
        return function()
    with Apart(function) as call:
        return call.answer(time.monotonic() + seconds)


def _answer(function: Callable[[], object], pipe: int) -> NoReturn:
    try:
        try:
            outcome = function()
        except EnvdoctorError as error:
            outcome = error
        except Exception as error:
            outcome = Fault(f"{type(error).__name__}: {error}")
        with os.fdopen(pipe, "wb") as file:
            file.write(pickle.dumps(outcome))
    finally:
        os._exit(0)
