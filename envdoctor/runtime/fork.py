"""Calls a function in a copy of this process that can be abandoned, so that neither its crash nor its hang is ours."""

import math
import os
import pickle
import selectors
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, NoReturn, TypeVar

from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.cleanup import sweep

Answer = TypeVar("Answer")
# What a terminal or a scheduler may send besides INT, TERM and HUP.
OTHER_ENDING_SIGNALS = ("SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM")
_MOST_BYTES = 2**26  # from each pipe
_POLL_SECONDS = 0.05


class Fault(Exception):
    """envdoctor itself crashed or hung."""


class Late(Fault):
    def __init__(self) -> None:
        super().__init__("it did not finish in time")


class Worker(Generic[Answer]):
    """The call begins at once, so start it before any thread. `deadline` is by the monotonic clock.

    With `capture` it writes to pipes of ours: even if it is stuck where SIGKILL does not reach, it holds no output.
    """

    def __init__(
        self, function: Callable[[], Answer], deadline: float, *, grace: float = 2.0, capture: bool = False
    ) -> None:
        self._deadline, self._grace = deadline, grace
        self._status: int | None = None
        self._answer, self.stdout, self.stderr = bytearray(), bytearray(), bytearray()
        received = [self._answer, self.stdout, self.stderr] if capture else [self._answer]
        outlets, inlets = zip(*(os.pipe() for _ in received), strict=True)
        self._pid, self._pipes = 0, selectors.DefaultSelector()
        for outlet, data in zip(outlets, received, strict=True):
            self._pipes.register(outlet, selectors.EVENT_READ, data)
        _prepare_signals()
        try:
            with _signals_held() as mask:  # or the copy could unwind through our own callers
                self._pid = os.fork()
                if self._pid == 0:
                    _be_worker(function, outlets, inlets, mask, deadline + grace)
                _close(inlets)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> "Worker[Answer]":
        return self

    def __exit__(self, *_: object) -> None:
        """It has `grace` seconds to end its own children, and is never waited for beyond that."""
        if self._pid and self._status is None:
            with suppress(ProcessLookupError, ChildProcessError):  # a signal came just as it was reaped
                os.kill(self._pid, signal.SIGTERM)
                if not self._ended_by(time.monotonic() + self._grace):
                    os.kill(self._pid, signal.SIGKILL)
        _close(key.fd for key in self._pipes.get_map().values())
        self._pipes.close()

    def answer(self, give_up: Callable[[], bool] = lambda: False) -> Answer:
        """Raises the function's EnvdoctorError, and Fault for anything else that went wrong."""
        if not self._ended_by(self._deadline, give_up):
            raise Late
        if self._status:
            raise Fault(f"it was killed by signal {-self._status}" if self._status < 0 else "it crashed")
        outcome: Answer | Exception = pickle.loads(self._answer) if self._answer else Fault("it crashed")
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _ended_by(self, deadline: float, give_up: Callable[[], bool] = lambda: False) -> bool:
        while True:
            ended, status = os.waitpid(self._pid, os.WNOHANG)
            if ended:
                self._status = os.waitstatus_to_exitcode(status)
            late = time.monotonic() >= deadline or give_up()
            if ended or late:
                break
            self._read(_POLL_SECONDS if self._pipes.get_map() else 0.001)
        for _ in range(16):  # what the pipes still hold, and no more: something that it started may go on writing
            self._read(0)
        return bool(ended)

    def _read(self, seconds: float) -> None:
        for key, _ in self._pipes.select(seconds):
            if not (chunk := os.read(key.fd, 2**16)):
                self._pipes.unregister(key.fd)
                os.close(key.fd)
            elif len(key.data) < _MOST_BYTES:
                key.data.extend(chunk)


def call_apart(function: Callable[[], Answer], seconds: float) -> Answer:
    if sys.platform == "win32":
        return function()
    with Worker(function, time.monotonic() + seconds) as worker:
        return worker.answer()


def _prepare_signals() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it came to us ignored, no exit status would
    if callable(unwind := signal.getsignal(signal.SIGTERM)):  # so that both processes clean up after these too
        for number in (getattr(signal, name) for name in OTHER_ENDING_SIGNALS):
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, unwind)


@contextmanager
def _signals_held() -> Iterator[Iterable[int]]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _close(descriptors: Iterable[int]) -> None:
    for each in descriptors:
        os.close(each)


def _be_worker(
    function: Callable[[], object], outlets: Iterable[int], inlets: Iterable[int], mask: Iterable[int], end: float
) -> NoReturn:
    status = 1
    try:
        _close(outlets)
        answer, *outputs = inlets
        for number, output in enumerate(outputs, 1):
            os.dup2(output, number)
        if outputs:
            _close_inherited_outputs()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(min(math.ceil(max(end - time.monotonic(), 0)) + 1, 2**31 - 1))  # in case the parent is killed
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        outcome = _outcome_of(function)
        signal.alarm(0)  # the parent may be busy, and read the answer later
        with os.fdopen(answer, "wb") as file:
            pickle.dump(outcome, file)
        status = 0
    finally:
        with suppress(BaseException):
            sweep()
        os._exit(status)


def _outcome_of(function: Callable[[], object]) -> object:
    try:
        return function()
    except EnvdoctorError as error:
        return error
    except Exception as error:
        return Fault(f"{type(error).__name__}: {error}")


def _close_inherited_outputs() -> None:
    """A wrapper may have left a copy of our output open. What Python opened itself is not inheritable."""
    import fcntl

    with suppress(OSError):
        for number in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            with suppress(OSError):
                is_output = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY  # not `--job <(...)`
                if number > 2 and is_output and os.get_inheritable(number):
                    os.close(number)
