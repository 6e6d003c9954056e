"""Calls in daemon threads. An executor would not do: its threads hold up the exit until their calls return."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

Result = TypeVar("Result")


def call_in_thread(function: Callable[[], Result]) -> Future[Result]:
    """Starts the function in a daemon thread, and returns the future of its result."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def call_with_timeout(seconds: float | None, function: Callable[[], Result]) -> Result | None:
    """Returns the function's result, or None if it times out or raises OSError.

    This is for system calls that may never return, such as those on a dead NFS mount. A late call is abandoned.
    """
    future = call_in_thread(function)
    if not wait([future], seconds).done or isinstance(future.exception(), OSError):
        return None
    return future.result()
