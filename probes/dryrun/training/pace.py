"""Decides when a job is too long to run whole, and keeps what the loops and loaders need to shorten it together.

Ranks wait for each other, so they must all take the same decisions. With several, no decision rests on a clock.
"""

from __future__ import annotations

import sys
import time
from typing import Any

from .. import events, failure
from ..settings import may_change

MAX_ACCUMULATION = 2  # batches for each optimizer step of a long job
_WHOLE_CPU_SECONDS = 6.0  # training that takes no longer than this runs whole
_WHOLE_PASSES = 40  # the same in backward passes, where there is no time to go by
_WHOLE_PASSES_ON_RANKS = 12
_PASSES_FOR_EXTREME_ROWS = 10  # on ranks, which cannot each wait for their own loader
_MAX_PASSES_FOR_EXTREME_ROWS = 16
_WAITING_FACTOR = 2
_RETRYABLE_PASSES = 400
_EVALUATION_CPU_SECONDS = 3.0  # an evaluation that takes longer is cut
_MIN_EVALUATION_CPU_SECONDS = 0.3
_EVALUATION_BATCHES_ON_RANKS = 8


class Counts:
    """What this process has done so far."""

    forward = 0  # calls of a whole model
    backward = 0
    optimizer_steps = 0
    seconds_per_pass = 0.0  # CPU time of the slowest backward pass, apart from the first, which warms up
    turns = 0  # iterations of any driver that trains
    batches_owed = 0  # that the last loader has still to serve, since they hold its extreme rows
    batches_served = 0
    loader_length: int | None = None  # of the loader that served last


class Driver:
    """A loop that may drive the model: one in the user's code, or a trainer's."""

    length: int | None = None  # in iterations
    may_stop_early = False
    is_a_trainer = False

    def __init__(self) -> None:
        self._backward_at_start = Counts.backward

    @property
    def trains(self) -> bool:
        return Counts.backward > self._backward_at_start

    def covers(self, batches: int | None) -> bool:
        """Whether the real job is sure to take all of a loader's batches."""
        return not self.may_stop_early and batches is not None and self.length in (batches, None)

    def is_due_early(self, count: int, interval: int, line: int, spans: int) -> bool:
        """Whether to take `count % interval == 0` for true, so that the branch behind it runs.

        The count keeps rising through `spans` nested loops, of which this is the innermost.
        """
        return False


drivers: list[Driver] = []  # those that are running, the innermost last


class _State:
    training_clock: LoopClock | None = None
    fast_forward_since: int | None = None  # the count of backward passes at that moment
    evaluations_cut = 0


def rank_and_world_size() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def has_ranks() -> bool:
    return rank_and_world_size()[1] > 1


def expect_passes(passes: int, seconds_each: float | None = None) -> None:
    """Takes note of how long the job is, which saves finding out."""
    is_quick = seconds_each is not None and not has_ranks() and passes * seconds_each <= _WHOLE_CPU_SECONDS
    if passes > _WHOLE_PASSES and not is_quick:
        _start_fast_forward()


def is_fast_forwarding() -> bool:
    if _State.fast_forward_since is None and Counts.backward:
        _State.training_clock = _State.training_clock or LoopClock()
        if has_ranks():
            is_long = Counts.backward >= _WHOLE_PASSES_ON_RANKS
        else:
            is_long = _State.training_clock.seconds > _WHOLE_CPU_SECONDS
        if is_long:
            _start_fast_forward()
    return _State.fast_forward_since is not None


def has_trained_enough(backward_at_start: int, *, is_first_time: bool = True) -> bool:
    """Whether a loop that started at this count may skip ahead: the model has had its loader's extreme rows."""
    if not is_fast_forwarding():
        return False
    passes = Counts.backward - max(backward_at_start, _State.fast_forward_since or 0)
    if has_ranks():
        return passes >= (_PASSES_FOR_EXTREME_ROWS if is_first_time else 2)
    return passes >= (_MAX_PASSES_FOR_EXTREME_ROWS if Counts.batches_owed else 3 if is_first_time else 2)


def report_skipped_steps(detail: str, passes: int | None) -> None:
    """Reports the change. `passes` is the real job's number of backward passes, which a retry would have to make."""
    events.change("steps", detail, undoable=passes is None or can_retry(passes))


def report_less_accumulation(real_batches: int) -> None:
    events.change("steps", f"Gradients accumulate over {MAX_ACCUMULATION} batches, not {real_batches}")


def can_retry(passes: int) -> bool:
    return passes <= _RETRYABLE_PASSES


class LoopClock:
    """Times one loop, and tells whether it is too long for an evaluation."""

    def __init__(self) -> None:
        self._cpu_at_start, self._started = time.process_time(), time.monotonic()

    @property
    def seconds(self) -> float:
        """CPU time, which a busy machine does not stretch, unless the loop mostly waits for a disk or a GPU."""
        return max(time.process_time() - self._cpu_at_start, (time.monotonic() - self._started) / _WAITING_FACTOR)

    def is_too_long(self, done: int, length: int | None) -> bool:
        if done < 2 or not may_change("evaluation") or (length is not None and length - done <= 2):
            return False
        if has_ranks():
            return (done if length is None else length) > _EVALUATION_BATCHES_ON_RANKS
        # Once one has been cut, the job's evaluations are known to be long.
        allowed = _MIN_EVALUATION_CPU_SECONDS if _State.evaluations_cut else _EVALUATION_CPU_SECONDS
        spent = self.seconds
        return spent > _MIN_EVALUATION_CPU_SECONDS and spent * (length or done) / done > allowed

    def report_cut(self) -> None:
        _State.evaluations_cut += 1
        events.change("evaluation", "Evaluation and prediction stop after a few batches", undoable=True)


def length_of(items: Any) -> int | None:
    try:
        return len(items)
    except Exception:  # a stream's __len__ may raise anything
        return None


def _start_fast_forward() -> None:
    if _State.fast_forward_since is None and may_change("steps"):
        _State.fast_forward_since = Counts.backward


failure.describers.append(lambda _error: {"model_ran": bool(Counts.forward or Counts.backward)})
