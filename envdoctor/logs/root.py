"""Which of a log's failures came first in cause, and which only followed from it."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.logs.cleaning import PROGRESS, Line
from envdoctor.logs.losses import METRIC
from envdoctor.logs.tracebacks import Raised
from envdoctor.model.failure import Failure

_WRAPPER = re.compile(
    r"(?:ChildFailedError|ProcessExitedException|ProcessRaisedException|_?RemoteTraceback|SystemExit|EngineDeadError"
    r"|KeyboardInterrupt|SignalException|(?:Base)?ExceptionGroup|ActorDiedError|RayActorError):"
    r"|CalledProcessError: Command '\[?'?[^\s,]{0,300}(?:python[\d.]{0,5}|torchrun|deepspeed|accelerate)(?:\.exe)?\b"
    r"|.{0,80}(?:See root cause above|see above for the root cause|One of the subprocesses has abruptly died)"
)
_CONSEQUENCE = re.compile(
    r"Watchdog caught collective|[Cc]ollective operation timeout|Connection (?:closed|reset) by peer|BrokenPipeError"
    r"|NCCL communicator was aborted|remote process exited|ncclRemoteError|Socket Timeout|failed to recv|^EOFError"
    r"|Timed out waiting \d|Rendezvous(?:Connection|Closed)Error|DataLoader worker \(pid.{0,60}(?:exited unex|Killed)"
    r"|terminate called without an active|ConnectionResetError"
)
# What torchrun, srun and deepspeed say of a process that ended by itself.
_FAILED_EXIT = re.compile(r"failed \(exitcode: [1-9]|: Exited with exit code [1-9]|exits with return code = [1-9]")
_SIGNS_OF_LIFE = 3


class Standing(IntEnum):
    """The lower, the likelier to be the root."""

    RAISED = 0
    KILLED_FOR_A_REASON = 1
    MENTIONED = 2  # an exception's name and message, without frames
    FATAL_MESSAGE = 3
    CRASHED = 4
    CONSEQUENCE = 5
    BAD_LOSS = 6
    ABORTED = 7
    ASKED_TO_STOP = 8
    WRAPPER = 9
    SURVIVED = 10


_OF_SIGNS = {
    "": Standing.FATAL_MESSAGE,
    "Signal": Standing.CRASHED,
    "OutOfHostMemory": Standing.KILLED_FOR_A_REASON,
    "TimeLimit": Standing.KILLED_FOR_A_REASON,
    "BadLoss": Standing.BAD_LOSS,
}
_OF_MESSAGES = {
    "killed by SIGABRT": Standing.ABORTED,
    "killed by SIGTERM": Standing.ASKED_TO_STOP,
    "killed by SIGINT": Standing.ASKED_TO_STOP,
}


class Candidate(NamedTuple):
    standing: Standing
    line: Line
    failure: Failure
    handled: tuple[Failure, ...] = ()  # what was being handled when it was raised, the latest first
    is_uncaught: bool = False


def ranked(raised: Sequence[Raised], signs: Sequence[tuple[Line, Failure]], prose: Sequence[Line]) -> list[Candidate]:
    """The root first, and each failure once however many ranks met it."""
    # Frames that end in a sign, and not in an exception, are that sign's.
    signed = {line.number for line, _ in signs}
    stacks = {number: each for each in raised for number in signed.intersection(line.number for line in each.strays)}
    taken = {each.first.number for each in stacks.values()}
    candidates = [
        *(_of_exception(each) for each in raised if not each.superseded and each.first.number not in taken),
        *(_of_sign(line, failure, stacks.get(line.number)) for line, failure in signs),
    ]
    distinct: dict[tuple[str, str], Candidate] = {}
    for each in sorted(_after_signs_of_life(candidates, prose), key=_order):
        root = each.failure.root
        distinct.setdefault((root.exception, re.sub(r"\d+", "", root.headline)), each)
    return list(distinct.values())


def _order(candidate: Candidate) -> tuple[Standing, bool, int]:
    is_caught = candidate.standing is Standing.SURVIVED and not candidate.is_uncaught
    return candidate.standing, is_caught, candidate.line.number


def _of_sign(line: Line, failure: Failure, stack: Raised | None) -> Candidate:
    standing = _OF_MESSAGES.get(failure.message, _OF_SIGNS[failure.exception])
    if standing is Standing.FATAL_MESSAGE and _CONSEQUENCE.search(failure.message.partition("\n")[0]):
        standing = Standing.CONSEQUENCE
    return Candidate(standing, line, replace(failure, frames=stack.failure().frames) if stack else failure)


def _after_signs_of_life(candidates: Sequence[Candidate], prose: Sequence[Line]) -> Iterator[Candidate]:
    """Demotes a traceback that the program went on after, and drops such a message."""
    steps = [line.number for line in prose if "oss" in line.text and METRIC.search(line.text)]
    bars = [line.number for line in prose if line.text == PROGRESS]
    activity = sorted([*steps, *bars, *(line.number for line in prose if "INFO" in line.text)])
    finished = max((line.number for line in prose if "train_runtime" in line.text), default=-1)
    raised = [each for each in candidates if each.standing is Standing.RAISED]
    last_raised = {each.line.writer: each.line.number for each in raised}
    last_uncaught = {each.line.writer: each.line.number for each in raised if each.is_uncaught}
    last_step = {line.writer: line.number for line in prose if line.text == PROGRESS}
    failed_exit = max((line.number for line in prose if _FAILED_EXIT.search(line.text)), default=-1)

    def was_fatal(line: Line) -> bool:
        """For an uncaught exception. The training after it may be another rank's, whose output came later."""
        if failed_exit > max(line.number, finished, *bars[-1:]):
            return True
        return bool(line.writer) and max(last_step.get(line.writer, -1), finished) < line.number

    def went_on(candidate: Candidate) -> bool:
        line = candidate.line
        # A crash gives way only to a later one, as of a second attempt, and not to a traceback that was logged.
        later = (last_uncaught if candidate.is_uncaught else last_raised).get(line.writer, 0)
        # Steps alone prove nothing: standard output is often flushed only after the traceback.
        trained = min(len(each) - bisect(each, line.number) for each in (steps, bars)) >= _SIGNS_OF_LIFE
        before_next = bisect(activity, later) - bisect(activity, line.number)
        return before_next >= _SIGNS_OF_LIFE or (trained and not (candidate.is_uncaught and was_fatal(line)))

    for each in candidates:
        if each.standing in (Standing.MENTIONED, Standing.FATAL_MESSAGE):
            if not went_on(each) and finished < each.line.number:
                yield each
        elif each.standing in (Standing.RAISED, Standing.CONSEQUENCE) and went_on(each):
            yield each._replace(standing=Standing.SURVIVED)
        else:
            yield each


def _of_exception(raised: Raised) -> Candidate:
    failure, handled = raised.failure(), []
    link: Raised | None = raised
    while link:
        handled += [link.context.failure()] if link.context else []
        link = link.context or link.cause
    # As in a probe, what was being handled is the cause only behind a wrapper or a failed import.
    if handled and not failure.cause and (_WRAPPER.match(_start(failure)) or _both_imports(failure, handled[0])):
        failure = replace(failure, cause=handled.pop(0))
    if raised.harmless:
        standing = Standing.SURVIVED
    elif _WRAPPER.match(_start(failure.root)) or not (failure.root.exception or failure.root.message):
        standing = Standing.WRAPPER
    elif _CONSEQUENCE.search(_start(failure.root)):
        standing = Standing.CONSEQUENCE
    else:
        has_frames = any(link.frames for link in failure.chain()) or raised.frames
        only_printed = failure.message.startswith("_ARRAY_API not found")  # by NumPy, whose caller may go on
        standing = Standing.RAISED if has_frames and failure.root.exception and not only_printed else Standing.MENTIONED
    return Candidate(standing, raised.first, failure, tuple(handled), raised.is_uncaught)


def _start(failure: Failure) -> str:
    return f"{failure.exception}: {failure.message[:600]}"


def _both_imports(*failures: Failure) -> bool:
    return all(each.exception in ("ImportError", "ModuleNotFoundError") for each in failures)
