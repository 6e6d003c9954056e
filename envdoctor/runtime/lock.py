"""Lets one of many tasks do a piece of work while the others wait for its result."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0  # seconds: those that wait must not starve the one that works


@contextmanager
def one_first(lock: Path, deadline: float, on_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """One task enters, and once it has left all the others do. If it is killed, another takes its place.

    The kernel holds the lock, or on NFS the server, so none is ever stale. At the monotonic deadline, and on a file
    system without locks, a task just enters.
    """
    with ExitStack() as stack:
        first = False
        with suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(lock.open("ab"))  # NFS locks only what is open for writing
            if _acquired(file.fileno(), deadline, on_waiting):
                first = os.path.samestat(os.fstat(file.fileno()), lock.stat())  # whoever did the work removed it
        if not first:
            with suppress(OSError):
                stack.close()
        yield
        if first:
            with suppress(OSError):
                lock.unlink()


def _acquired(descriptor: int, deadline: float, on_waiting: Callable[[], None]) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    told, started = False, time.monotonic()
    while time.monotonic() < deadline:
        with suppress(BlockingIOError, PermissionError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if not told:
            on_waiting()
        told = True
        now = time.monotonic()
        time.sleep(max(min((now - started) / 10, _LONGEST_PAUSE, deadline - now), _SHORTEST_PAUSE))
    return False
