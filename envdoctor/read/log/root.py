"""Which of a log's failures came first in cause, and which only followed from it."""

import re
from bisect import bisect
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.model.failure import Failure
from envdoctor.read.log.cleaning import PROGRESS, Line
from envdoctor.read.log.losses import METRIC
from envdoctor.read.log.tracebacks import Raised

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
_ASKED_TO_STOP = ("killed by SIGTERM", "killed by SIGINT")
_SIGNS_OF_LIFE = 3


class Standing(IntEnum):
    """The lower, the likelier to be the root."""

    RAISED = 0
    KILLED_FOR_A_REASON = 1
    FATAL_MESSAGE = 2
    CRASHED = 3
    MENTIONED = 4  # an exception's name and message, without frames
    CONSEQUENCE = 5
    BAD_LOSS = 6
    ABORTED = 7
    WRAPPER = 8
    SURVIVED = 9


class Candidate(NamedTuple):
    standing: Standing
    line: Line
    failure: Failure
    handled: tuple[Failure, ...] = ()  # what was being handled when it was raised, the latest first


def of_sign(line: Line, failure: Failure) -> Candidate:
    if failure.exception == "Signal":
        follows = failure.message in (*_ASKED_TO_STOP, "killed by SIGABRT")
        standing = Standing.ABORTED if follows else Standing.CRASHED
        return Candidate(
            standing, line._replace(number=line.number + 10**9 * (failure.message in _ASKED_TO_STOP)), failure
        )
    if failure.exception == "":
        follows = bool(_CONSEQUENCE.search(failure.message.partition("\n")[0]))
        return Candidate(Standing.CONSEQUENCE if follows else Standing.FATAL_MESSAGE, line, failure)
    return Candidate(
        Standing.BAD_LOSS if failure.exception == "BadLoss" else Standing.KILLED_FOR_A_REASON, line, failure
    )


def of_exceptions(raised: Sequence[Raised], prose: Sequence[Line]) -> list[Candidate]:
    steps = [line.number for line in prose if "oss" in line.text and METRIC.search(line.text)]
    activity = [line.number for line in prose if line.text == PROGRESS or "INFO" in line.text]
    tops = [(each, _of_exception(each)) for each in raised if not each.superseded]
    last_raised = {each.first.writer: each.first.number for each, found in tops if found.standing is Standing.RAISED}

    def went_on(each: Raised) -> bool:
        """Did the job train on, or did the same process work on and then fail otherwise?"""
        until = last_raised.get(each.first.writer, 0)
        return (
            len(steps) - bisect(steps, each.last) >= _SIGNS_OF_LIFE
            or bisect(activity, until) - bisect(activity, each.last) >= _SIGNS_OF_LIFE
        )

    return [found._replace(standing=Standing.SURVIVED) if went_on(each) else found for each, found in tops]


def _of_exception(raised: Raised) -> Candidate:
    failure, handled = raised.failure(), []
    link: Raised | None = raised
    while link:
        handled += [link.context.failure()] if link.context else []
        link = link.context or link.cause
    # As in a probe, what was being handled is the cause only behind a wrapper or a failed import.
    if handled and not failure.cause and (_is(_WRAPPER, failure) or _both_imports(failure, handled[0])):
        failure = replace(failure, cause=handled.pop(0))
    if raised.harmless:
        standing = Standing.SURVIVED
    elif _is(_WRAPPER, failure.root) or not (failure.root.exception or failure.root.message):
        standing = Standing.WRAPPER
    elif _is(_CONSEQUENCE, failure.root):
        standing = Standing.CONSEQUENCE
    else:
        has_frames = any(link.frames for link in failure.chain()) or raised.frames
        only_printed = failure.message.startswith("_ARRAY_API not found")  # by NumPy, whose caller may go on
        standing = Standing.RAISED if has_frames and failure.root.exception and not only_printed else Standing.MENTIONED
    return Candidate(standing, raised.first, failure, tuple(handled))


def _is(kind: re.Pattern[str], failure: Failure) -> bool:
    text = f"{failure.exception}: {failure.message[:600]}"
    return bool(kind.match(text) if kind is _WRAPPER else kind.search(text))


def _both_imports(*failures: Failure) -> bool:
    return all(each.exception in ("ImportError", "ModuleNotFoundError") for each in failures)


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The root first, and each failure once however many ranks met it."""
    distinct: dict[tuple[str, str], Candidate] = {}
    for each in sorted(candidates, key=lambda each: (each.standing, each.line.number)):
        root = each.failure.root
        distinct.setdefault((root.exception, re.sub(r"\d+", "", root.headline)), each)
    return list(distinct.values())
