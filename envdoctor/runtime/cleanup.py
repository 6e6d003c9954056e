"""Removes the processes and files that must not outlive envdoctor, at whatever moment a signal ends it.

A `with` block alone is not enough. The signal may come just before the block or during its cleanup, and it unwinds
only the main thread.
"""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from envdoctor.runtime.signals import defer_signals

Value = TypeVar("Value")

_LOCK_TIMEOUT_SECONDS = 1.0
_creation_lock = threading.RLock()
_exiting = threading.Event()
_resources: dict["ManagedResource[Any]", None] = {}  # an ordered set


class ManagedResource(Generic[Value]):
    """A process or file that is removed when its `with` block ends, or else by `cleanup_all`.

    `destroy` may be called twice.
    """

    def __init__(self, create: Callable[[], Value], destroy: Callable[[Value], object]) -> None:
        self._destroy = destroy
        with defer_signals(), _creation_lock:
            if _exiting.is_set():
                raise SystemExit  # ends a thread silently
            self.value = create()
            _resources[self] = None

    def __enter__(self) -> Value:
        return self.value

    def __exit__(self, *_: object) -> None:
        self.remove()

    def remove(self) -> None:
        if self in _resources:
            self._destroy(self.value)
            _resources.pop(self, None)


def cleanup_all() -> None:
    """Removes every resource that is left, as the process exits. No thread can create another afterwards."""
    _exiting.set()
    if _creation_lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS):  # waits for one that is being created right now
        _creation_lock.release()
    for resource in reversed(_resources.copy()):
        resource.remove()
