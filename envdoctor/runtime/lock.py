"""A single-flight file lock: one of many tasks does a piece of work while the others wait for its result."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# The pause between attempts grows, so that the tasks that wait do not starve the one that works.
_SHORTEST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


@contextmanager
def single_flight(lock: Path, deadline: float, on_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Lets one task enter, and all the others together once it has left. If it is killed, another takes its place.

    The kernel holds the lock, or on NFS the server, so it is never stale. At the monotonic deadline, and on a file
    system without locks, a task enters without it.
    """
    with ExitStack() as stack:
        is_first = False
        with suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(lock.open("ab"))  # NFS locks only what is open for writing
            if _acquire(file.fileno(), deadline, on_waiting):
                # The task that did the work has removed the file.
                is_first = os.path.samestat(os.fstat(file.fileno()), lock.stat())
        if not is_first:
            with suppress(OSError):
                stack.close()
        yield
        if is_first:
            with suppress(OSError):
                lock.unlink()


def _acquire(descriptor: int, deadline: float, on_waiting: Callable[[], None]) -> bool:
    """Tries to lock the file until the deadline, and returns whether it did. Calls `on_waiting` at most once."""
    if sys.platform == "win32":
        return False
    import fcntl

    started = time.monotonic()
    waiting = False
    while time.monotonic() < deadline:
        with suppress(BlockingIOError, PermissionError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if not waiting:
            on_waiting()
            waiting = True
        now = time.monotonic()
        pause = min((now - started) / 10, _LONGEST_PAUSE_SECONDS, deadline - now)
        time.sleep(max(pause, _SHORTEST_PAUSE_SECONDS))
    return False
