"""Ranks the failures in a log, to tell the root failure from those that only follow from it."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.logs.cleaning import PROGRESS_BAR, LogLine
from envdoctor.logs.losses import METRIC, TRAINER_SUMMARY
from envdoctor.logs.signs import Sign
from envdoctor.logs.tracebacks import LoggedException
from envdoctor.model.failure import Failure

# Exceptions that only report that something else failed.
_WRAPPER = re.compile(
    r"(?:ChildFailedError|ProcessExitedException|ProcessRaisedException|_?RemoteTraceback|SystemExit|EngineDeadError"
    r"|KeyboardInterrupt|SignalException|(?:Base)?ExceptionGroup|ActorDiedError|RayActorError):"
    r"|CalledProcessError: Command '\[?'?[^\s,]{0,300}(?:python[\d.]{0,5}|torchrun|deepspeed|accelerate)(?:\.exe)?\b"
    r"|.{0,80}(?:See root cause above|see above for the root cause|One of the subprocesses has abruptly died)"
)
# What a process sees when another one has died.
_CONSEQUENCE = re.compile(
    r"Watchdog caught collective|[Cc]ollective operation timeout|Connection (?:closed|reset) by peer|BrokenPipeError"
    r"|NCCL communicator was aborted|remote process exited|ncclRemoteError|Socket Timeout|failed to recv|^EOFError"
    r"|Timed out waiting \d|Rendezvous(?:Connection|Closed)Error|DataLoader worker \(pid.{0,60}(?:exited unex|Killed)"
    r"|terminate called without an active|ConnectionResetError"
)
# What torchrun, srun and deepspeed say of a process that ended by itself.
_FAILED_EXIT = re.compile(r"failed \(exitcode: [1-9]|: Exited with exit code [1-9]|exits with return code = [1-9]")
_MIN_ACTIVITY = 3  # steps, progress bars or INFO lines that show that the program kept running


class FailureKind(IntEnum):
    """How a failure shows in the log. The lower the value, the likelier it is to be the root."""

    RAISED = 0  # an exception with a traceback
    KILLED_BY_LIMIT = 1  # on memory or time
    MENTIONED = 2  # an exception's name and message, without frames
    FATAL_MESSAGE = 3
    CRASHED = 4  # by a signal that has no kind of its own
    CONSEQUENCE = 5  # of another process's death
    BAD_LOSS = 6
    ABORTED = 7
    ASKED_TO_STOP = 8
    WRAPPER = 9
    SURVIVED = 10  # the program kept running


_KIND_BY_EXCEPTION = {
    "": FailureKind.FATAL_MESSAGE,
    "Signal": FailureKind.CRASHED,
    "OutOfHostMemory": FailureKind.KILLED_BY_LIMIT,
    "TimeLimit": FailureKind.KILLED_BY_LIMIT,
    "BadLoss": FailureKind.BAD_LOSS,
}
_KIND_BY_SIGNAL = {
    "SIGABRT": FailureKind.ABORTED,
    "SIGTERM": FailureKind.ASKED_TO_STOP,
    "SIGINT": FailureKind.ASKED_TO_STOP,
}


class FailureCandidate(NamedTuple):
    """A failure that may be the root."""

    kind: FailureKind
    line: LogLine  # where it starts
    failure: Failure
    handled: tuple[Failure, ...] = ()  # what was being handled when it was raised, the latest first
    is_uncaught: bool = False


def rank_failures(
    exceptions: Sequence[LoggedException], signs: Sequence[Sign], prose: Sequence[LogLine]
) -> list[FailureCandidate]:
    """Returns the failures with the root first. One that several ranks hit is listed once."""
    # Frames that end in a sign, and not in an exception, are that sign's stack.
    sign_lines = {sign.line.number for sign in signs}
    stacks = {line.number: stack for stack in exceptions for line in stack.stray_lines if line.number in sign_lines}
    stack_starts = {stack.first.number for stack in stacks.values()}
    candidates = [
        _exception_candidate(exception)
        for exception in exceptions
        if not exception.superseded and exception.first.number not in stack_starts
    ]
    candidates += [_sign_candidate(sign, stacks.get(sign.line.number)) for sign in signs]
    distinct: dict[tuple[str, str], FailureCandidate] = {}
    for candidate in sorted(_demote_survived(candidates, prose), key=_sort_key):
        root = candidate.failure.root
        distinct.setdefault((root.exception, re.sub(r"\d+", "", root.headline)), candidate)
    return list(distinct.values())


def _sort_key(candidate: FailureCandidate) -> tuple[FailureKind, bool, int]:
    is_caught = candidate.kind is FailureKind.SURVIVED and not candidate.is_uncaught
    return candidate.kind, is_caught, candidate.line.number


def _sign_candidate(sign: Sign, stack: LoggedException | None) -> FailureCandidate:
    failure = sign.failure
    kind = _KIND_BY_SIGNAL[sign.signal] if sign.signal in _KIND_BY_SIGNAL else _KIND_BY_EXCEPTION[failure.exception]
    if kind is FailureKind.FATAL_MESSAGE and _CONSEQUENCE.search(failure.message.partition("\n")[0]):
        kind = FailureKind.CONSEQUENCE
    if stack:
        failure = replace(failure, frames=stack.failure().frames)
    return FailureCandidate(kind, sign.line, failure)


def _exception_candidate(exception: LoggedException) -> FailureCandidate:
    failure, handled = exception.failure(), []
    link: LoggedException | None = exception
    while link:
        if link.context:
            handled.append(link.context.failure())
        link = link.context or link.cause
    # As in a probe, the exception that was being handled is the cause only behind a wrapper or a failed import.
    if handled and not failure.cause and (_WRAPPER.match(_as_printed(failure)) or _are_imports(failure, handled[0])):
        failure = replace(failure, cause=handled.pop(0))
    kind = _exception_kind(exception, failure)
    return FailureCandidate(kind, exception.first, failure, tuple(handled), exception.is_uncaught)


def _exception_kind(exception: LoggedException, failure: Failure) -> FailureKind:
    root = failure.root
    if exception.harmless:
        return FailureKind.SURVIVED
    if _WRAPPER.match(_as_printed(root)) or not (root.exception or root.message):
        return FailureKind.WRAPPER
    if _CONSEQUENCE.search(_as_printed(root)):
        return FailureKind.CONSEQUENCE
    has_frames = any(link.frames for link in failure.chain()) or exception.frames
    only_printed = failure.message.startswith("_ARRAY_API not found")  # by NumPy, whose caller may continue
    return FailureKind.RAISED if has_frames and root.exception and not only_printed else FailureKind.MENTIONED


def _as_printed(failure: Failure) -> str:
    return f"{failure.exception}: {failure.message[:600]}"


def _are_imports(*failures: Failure) -> bool:
    return all(failure.exception in ("ImportError", "ModuleNotFoundError") for failure in failures)


def _demote_survived(candidates: Sequence[FailureCandidate], prose: Sequence[LogLine]) -> Iterator[FailureCandidate]:
    """Marks a traceback as survived if the program kept running after it, and drops such a message."""
    # All of these are line numbers.
    steps = [line.number for line in prose if "oss" in line.text and METRIC.search(line.text)]
    bars = [line.number for line in prose if line.text == PROGRESS_BAR]
    activity = sorted([*steps, *bars, *(line.number for line in prose if "INFO" in line.text)])
    finished = max((line.number for line in prose if TRAINER_SUMMARY in line.text), default=-1)
    failed_exit = max((line.number for line in prose if _FAILED_EXIT.search(line.text)), default=-1)
    # These hold a line number for each writer.
    raised = [candidate for candidate in candidates if candidate.kind is FailureKind.RAISED]
    last_raised = {candidate.line.writer: candidate.line.number for candidate in raised}
    last_uncaught = {candidate.line.writer: candidate.line.number for candidate in raised if candidate.is_uncaught}
    last_bar = {line.writer: line.number for line in prose if line.text == PROGRESS_BAR}

    def was_fatal(line: LogLine) -> bool:
        """Did this uncaught exception end its process? The training after it may be another rank's late output."""
        if failed_exit > max(line.number, finished, *bars[-1:]):
            return True
        return bool(line.writer) and max(last_bar.get(line.writer, -1), finished) < line.number

    def kept_running(candidate: FailureCandidate) -> bool:
        line = candidate.line
        # Only a later crash, such as a second attempt's, outranks a crash. A traceback that was merely logged does not.
        last_failure = (last_uncaught if candidate.is_uncaught else last_raised).get(line.writer, 0)
        if bisect(activity, last_failure) - bisect(activity, line.number) >= _MIN_ACTIVITY:
            return True
        # Steps alone prove nothing: standard output is often flushed only after the traceback.
        kept_training = min(_count_after(line, steps), _count_after(line, bars)) >= _MIN_ACTIVITY
        return kept_training and not (candidate.is_uncaught and was_fatal(line))

    for candidate in candidates:
        if candidate.kind in (FailureKind.MENTIONED, FailureKind.FATAL_MESSAGE):
            if not kept_running(candidate) and finished < candidate.line.number:
                yield candidate
        elif candidate.kind in (FailureKind.RAISED, FailureKind.CONSEQUENCE) and kept_running(candidate):
            yield candidate._replace(kind=FailureKind.SURVIVED)
        else:
            yield candidate


def _count_after(line: LogLine, line_numbers: Sequence[int]) -> int:
    return len(line_numbers) - bisect(line_numbers, line.number)
