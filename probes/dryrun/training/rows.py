"""Counts the rows that went through each dataset and its collator, and shares out the time for that."""

from __future__ import annotations

import atexit
import time
from contextlib import contextmanager
from typing import Any, Iterator

from .. import events
from ..settings import ROW_SECONDS
from . import pace

_REPORT_EVERY_SECONDS = 0.25
_MIN_SECONDS = 1.0


class Sampling:
    share = 1.0  # of the rows that preprocessing has kept; each of them is repeated to fill the dataset


class _Time:
    spent = 0.0


@contextmanager
def time_for_rows(share: float) -> Iterator[float]:
    """Yields the deadline for a block that may use this share of the time that is left for rows."""
    started = time.monotonic()
    try:
        yield started + max(share * seconds_left(), _MIN_SECONDS)
    finally:
        _Time.spent += time.monotonic() - started


def seconds_left() -> float:
    return ROW_SECONDS - _Time.spent


def report_out_of_time() -> None:
    events.gap(f"Not every row was checked: rows get {ROW_SECONDS:g} s, which is a tenth of --timeout")


class Tally:
    """The rows of one dataset that this rank has loaded."""

    def __init__(self, dataset: Any, key: str, total: int | None) -> None:
        self._dataset = dataset  # keeps its id from being reused
        self._key, self.total = key, total
        self._indices: set[Any] = set()
        self._streamed = 0
        self._reported = (0.0, -1)
        self.is_swept = False

    @property
    def name(self) -> str:
        kind = type(self._dataset).__name__
        sampled = " sampled" if Sampling.share < 1 else ""
        return f"the{sampled} {kind} of {self.total:,} rows" if self.total is not None else f"the stream {kind}"

    def add(self, indices: list[Any]) -> None:
        self._indices.update(index if isinstance(index, int) else repr(index) for index in indices)
        self._report_now_and_then()

    def add_streamed(self, position: int) -> None:
        self._streamed = max(self._streamed, position)
        self._report_now_and_then()

    def end_stream(self) -> None:
        if not pace.has_ranks():
            self.total, self._reported = self._streamed, (0.0, -1)

    def report(self) -> None:
        checked = len(self._indices) + self._streamed
        if checked != self._reported[1]:
            self._reported = (time.monotonic(), checked)
            rank, ranks = pace.rank_and_world_size()
            if self.total is not None and Sampling.share < 1:
                checked = min(checked, int(self.total * Sampling.share / ranks))
            events.emit("rows", dataset=self._key, rank=rank, checked=checked, total=self.total)

    def _report_now_and_then(self) -> None:
        if time.monotonic() - self._reported[0] > _REPORT_EVERY_SECONDS:
            self.report()


_tallies: dict[object, Tally] = {}


def tally_of(dataset: Any, *, is_stream: bool) -> Tally:
    # Trainer makes a new view of the same data for each evaluation, and accelerate a new wrapper of a stream.
    inner = getattr(dataset, "dataset", dataset) if is_stream else dataset
    identity = getattr(inner, "_fingerprint", None) or id(inner)
    if isinstance(inner, list) and inner:  # a slice is made anew for each epoch
        identity = (id(inner[0]), id(inner[-1]), len(inner))
    if identity not in _tallies:
        total = len(dataset) if not is_stream and hasattr(dataset, "__len__") else None
        # The key is the same on each rank, and for a dataset that the job builds anew for each epoch.
        twins = sum(tally.total == total for tally in _tallies.values()) if isinstance(identity, str) else 0
        _tallies[identity] = Tally(inner, f"{type(inner).__name__}-{total}-{twins}", total)
    return _tallies[identity]


@atexit.register
def report_all() -> None:
    for tally in _tallies.values():
        tally.report()
