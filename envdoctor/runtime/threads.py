"""A limit on a call that the kernel may never finish."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

Answer = TypeVar("Answer")


def within(seconds: float | None, ask: Callable[[], Answer]) -> Answer | None:
    """The answer, or None if it is late or an OSError. A late call is left behind in its thread."""
    answers: list[Answer] = []

    def keep_answer() -> None:
        with suppress(OSError):
            answers.append(ask())

    thread = threading.Thread(target=keep_answer, daemon=True)
    thread.start()
    thread.join(seconds)
    return answers[0] if answers else None
