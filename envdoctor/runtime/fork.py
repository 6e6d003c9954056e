"""Calls a function in a forked child, so that its crash or hang does not take this process with it."""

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
from envdoctor.runtime.cleanup import cleanup_all
from envdoctor.runtime.debug import allow_stack_dump, log_fault, request_stack_dump, with_debug_hint
from envdoctor.runtime.signals import unwind_on_ending_signals

Result = TypeVar("Result")

_MAX_BYTES = 2**26  # kept from each pipe
_CHUNK_BYTES = 2**16
_CHUNKS_IN_A_PIPE = 16
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 2.0
_LONGEST_ALARM_SECONDS = 2**31 - 1


class ForkedCallError(Exception):
    """envdoctor's own code crashed or hung in a forked child."""

    def __str__(self) -> str:
        return with_debug_hint(super().__str__())


class ForkedCallTimeout(ForkedCallError):
    """A forked child did not finish by its deadline."""


class ForkedCall(Generic[Result]):
    """A function call in a forked child. It starts at once, so create it before any thread.

    `deadline` is on the monotonic clock. With `capture`, the child writes to `stdout` and `stderr` here. It then holds
    none of this process's outputs open, even if it is stuck where SIGKILL does not reach.
    """

    def __init__(
        self, function: Callable[[], Result], deadline: float, *, grace: float = _GRACE_SECONDS, capture: bool = False
    ) -> None:
        self._deadline, self._grace = deadline, grace
        self._pid = 0
        self._status: int | None = None
        self._pickled, self.stdout, self.stderr = bytearray(), bytearray(), bytearray()
        buffers = [self._pickled, self.stdout, self.stderr] if capture else [self._pickled]
        read_ends, write_ends = zip(*(os.pipe() for _ in buffers), strict=True)
        self._pipes = selectors.DefaultSelector()
        for read_end, buffer in zip(read_ends, buffers, strict=True):
            self._pipes.register(read_end, selectors.EVENT_READ, buffer)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it was inherited as ignored, the exit status would be lost
        unwind_on_ending_signals()  # so that both processes clean up after any of them
        try:
            with _block_signals() as mask:  # or a signal could unwind the child through this process's callers
                self._pid = os.fork()
                if self._pid == 0:
                    _child_main(function, read_ends, write_ends, mask, deadline + grace)
                _close(write_ends)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> "ForkedCall[Result]":
        return self

    def __exit__(self, *_: object) -> None:
        """Stops the child. It has `grace` seconds to stop its own children, and is never waited for beyond that."""
        if self._pid and self._status is None:
            with suppress(ProcessLookupError, ChildProcessError):  # a signal came just as it was reaped
                os.kill(self._pid, signal.SIGTERM)
                if not self._wait(time.monotonic() + self._grace):
                    os.kill(self._pid, signal.SIGKILL)
        _close(key.fd for key in self._pipes.get_map().values())
        self._pipes.close()

    def result(self, give_up: Callable[[], bool] = lambda: False) -> Result:
        """Waits for the function's result, until the deadline or until `give_up` returns true.

        Raises the function's EnvdoctorError, and ForkedCallError for anything else that went wrong.
        """
        if not self._wait(self._deadline, give_up):
            request_stack_dump(self._pid)
            raise ForkedCallTimeout("its subprocess did not finish in time")
        if self._status and self._status < 0:
            raise ForkedCallError(f"its subprocess was killed by signal {-self._status}")
        if self._status or not self._pickled:
            raise ForkedCallError("its subprocess crashed")
        outcome: Result | Exception = pickle.loads(self._pickled)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _wait(self, deadline: float, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Reads the pipes until the child exits or the wait is over. Returns whether it exited."""
        while True:
            exited, status = os.waitpid(self._pid, os.WNOHANG)
            if exited:
                self._status = os.waitstatus_to_exitcode(status)
            if exited or time.monotonic() >= deadline or give_up():
                break
            self._read(_POLL_SECONDS if self._pipes.get_map() else 0.001)
        # Only what the pipes hold now is read: a process that the child started may go on writing.
        for _ in range(_CHUNKS_IN_A_PIPE):
            self._read(0)
        return bool(exited)

    def _read(self, seconds: float) -> None:
        for key, _ in self._pipes.select(seconds):
            if not (chunk := os.read(key.fd, _CHUNK_BYTES)):
                self._pipes.unregister(key.fd)
                os.close(key.fd)
            elif len(key.data) < _MAX_BYTES:
                key.data.extend(chunk)


def run_forked(function: Callable[[], Result], seconds: float, *, grace: float = _GRACE_SECONDS) -> Result:
    """Calls the function in a forked child with a timeout. Windows cannot fork, so there it is called directly."""
    if sys.platform == "win32":
        return function()
    with ForkedCall(function, time.monotonic() + seconds, grace=grace) as call:
        return call.result()


@contextmanager
def _block_signals() -> Iterator[Iterable[int]]:
    """Blocks every signal, and yields the mask that was in force before."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _close(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _child_main(
    function: Callable[[], object],
    read_ends: Iterable[int],
    write_ends: Iterable[int],
    mask: Iterable[int],
    deadline: float,
) -> NoReturn:
    """Calls the function, sends its result or error to the parent, and exits."""
    status = 1
    try:
        _close(read_ends)
        result_pipe, *output_pipes = write_ends
        for descriptor, pipe in enumerate(output_pipes, 1):
            os.dup2(pipe, descriptor)
        if output_pipes:
            _close_inherited_outputs()
        _die_after(deadline)
        allow_stack_dump()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        outcome = _result_or_error(function)
        signal.alarm(0)  # the parent may be busy, and read the result later
        with os.fdopen(result_pipe, "wb") as file:
            pickle.dump(outcome, file)
        status = 0
    except Exception as error:
        log_fault("a forked child could not return its result", error)
    finally:
        with suppress(BaseException):
            cleanup_all()
        os._exit(status)


def _die_after(deadline: float) -> None:
    """Has the kernel kill this process just after the deadline, in case its parent has been killed."""
    seconds = math.ceil(max(deadline - time.monotonic(), 0)) + 1
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(min(seconds, _LONGEST_ALARM_SECONDS))


def _result_or_error(function: Callable[[], object]) -> object:
    try:
        return function()
    except EnvdoctorError as error:
        return error
    except Exception as error:
        log_fault("a forked child crashed", error)
        return ForkedCallError(f"{type(error).__name__}: {error}")


def _close_inherited_outputs() -> None:
    """Closes any copy of the outputs that a wrapper left open. What Python opened itself is not inheritable."""
    import fcntl

    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            with suppress(OSError):
                # An input stays open: it may be the pipe of `--job <(...)`.
                is_output = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                if descriptor > 2 and is_output and os.get_inheritable(descriptor):
                    os.close(descriptor)
