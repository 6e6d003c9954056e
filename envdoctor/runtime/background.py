"""Starts a call in the background, for a caller that wants a function to wait with."""

from collections.abc import Callable

from envdoctor.runtime.threads import Result, call_in_thread


def in_background(work: Callable[[], Result]) -> Callable[[], Result]:
    return call_in_thread(work).result
