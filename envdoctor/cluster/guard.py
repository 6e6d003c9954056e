"""Does work in a forked process that can be abandoned, so that the caller always ends on time and as it chooses.

The worker writes to pipes of ours. Even if it is stuck where SIGKILL does not reach, it holds none of our output.
"""

import math
import os
import selectors
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM")
_CRASHED = 70
_OUTPUT_BYTES = 2**20
_POLL_SECONDS = 0.05


class Outcome(NamedTuple):
    status: int | None  # negative for the signal that killed it. None: we gave up on it
    interruption: int | None  # the signal that we were sent
    stdout: str
    stderr: str


def guarded(work: Callable[[], object], give_up: float, grace: float) -> Outcome:
    """At `give_up`, by the monotonic clock, the worker gets `grace` seconds to end its own children."""
    _fill_closed_streams()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it came to us ignored, no exit status would
    pipes = [os.pipe(), os.pipe()]
    numbers = [getattr(signal, name) for name in _ENDING]
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # until each process has its own handlers
    if (pid := os.fork()) == 0:
        _be_worker(work, [end for _, end in pipes], numbers, give_up + grace)
    interruptions: list[int] = []
    for number in numbers:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda sent, _: interruptions.append(sent))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    outputs = bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        for (ours, theirs), output in zip(pipes, outputs, strict=True):
            os.close(theirs)
            selector.register(ours, selectors.EVENT_READ, output)
        status = _follow(pid, selector, lambda: bool(interruptions) or time.monotonic() >= give_up)
        if status is None:
            os.kill(pid, signal.SIGTERM)
            limit = time.monotonic() + grace
            if _follow(pid, selector, lambda: time.monotonic() >= limit) is None:
                os.kill(pid, signal.SIGKILL)
    stdout, stderr = (output.decode(errors="replace") for output in outputs)
    return Outcome(status, interruptions[0] if interruptions else None, stdout, stderr)


def _fill_closed_streams() -> None:
    """Some schedulers close standard input and error, and a pipe must not be given their numbers."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(number, True)
    os.close(number)


def _be_worker(work: Callable[[], object], outputs: list[int], signals: list[int], end: float) -> NoReturn:
    status = _CRASHED
    try:
        for number, output in enumerate(outputs, 1):
            os.dup2(output, number)
        _close_inherited()
        sys.stdout, sys.stderr = (
            open(number, "w", encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
            for number in (1, 2)
        )
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(min(math.ceil(max(end - time.monotonic(), 0)) + 1, 2**31 - 1))  # in case the guard is killed
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        work()
        status = 0
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else _CRASHED if leaving.code else 0
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(BaseException):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _close_inherited() -> None:
    """A wrapper may have left a copy of the hook's output open. What Python opened itself is not inheritable."""
    with suppress(OSError):
        for number in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            with suppress(OSError):
                if number > 2 and os.get_inheritable(number) and _is_output(number):
                    os.close(number)


def _is_output(number: int) -> bool:
    import fcntl

    return fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY  # `--job <(...)` must stay readable


def _follow(pid: int, selector: selectors.BaseSelector, enough: Callable[[], bool]) -> int | None:
    """Gather the worker's output until it has ended, and give its status; or None once it has been long enough."""
    while not enough():
        _gather(selector, _POLL_SECONDS if selector.get_map() else 0.001)
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            while _gather(selector, 0) and not enough():
                pass
            return os.waitstatus_to_exitcode(status)
    return None


def _gather(selector: selectors.BaseSelector, seconds: float) -> bool:
    ready = selector.select(seconds)
    for key, _ in ready:
        if not (chunk := os.read(key.fd, 2**16)):
            selector.unregister(key.fd)
        elif len(key.data) < _OUTPUT_BYTES:
            key.data.extend(chunk)
    return bool(ready)
