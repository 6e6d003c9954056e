"""Processes and files that must not outlive a run, at whatever moment a signal ends it.

A `with` block alone is not enough. The signal may come just before it or during its clean-up, and it unwinds only the
main thread.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

Thing = TypeVar("Thing")
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_PATIENCE_SECONDS = 1.0
_making, _swept = threading.RLock(), threading.Event()
_present: dict["Temporary[Any]", None] = {}


class Temporary(Generic[Thing]):
    """Something that `make` brings about, and that `undo` removes. It must do no harm to undo it twice."""

    def __init__(self, make: Callable[[], Thing], undo: Callable[[Thing], object]) -> None:
        self._undo = undo
        with _uninterrupted(), _making:
            if _swept.is_set():
                raise SystemExit  # which ends a thread without a word
            self.thing = make()
            _present[self] = None

    def __enter__(self) -> Thing:
        return self.thing

    def __exit__(self, *_: object) -> None:
        self.remove()

    def remove(self) -> None:
        if self in _present:
            self._undo(self.thing)
            _present.pop(self, None)


def sweep() -> None:
    """For a process that is ending: removes all that is left, and no other thread can make any more."""
    _swept.set()
    if _making.acquire(timeout=_PATIENCE_SECONDS):  # for what is being made at this moment
        _making.release()
    for each in reversed(_present.copy()):
        each.remove()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A signal mask would not do, since another thread could take the signal and children would inherit the mask."""
    held: list[int] = []
    numbers = ENDING_SIGNALS if threading.current_thread() is threading.main_thread() else []
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    try:
        for number in handlers:
            signal.signal(number, lambda sent, _: held.append(sent))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in held:
            signal.raise_signal(number)
