"""Tracks whether code runs inside a model, a dataset or a collator, whose own loops and calls are left alone."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator


class _Nesting:
    depth = 0


def is_nested() -> bool:
    return _Nesting.depth > 0


@contextmanager
def nested() -> Iterator[None]:
    _Nesting.depth += 1
    try:
        yield
    finally:
        _Nesting.depth -= 1
