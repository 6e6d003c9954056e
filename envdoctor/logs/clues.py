"""Finds the lines around a failure that may show its cause, and the error in a text that has no traceback."""

import re
from collections.abc import Iterable, Sequence
from itertools import dropwhile

from envdoctor.logs.cleaning import PROGRESS_BAR, LogLine
from envdoctor.logs.exception_line import REASSURANCE
from envdoctor.logs.losses import METRIC, TRAINER_SUMMARY
from envdoctor.logs.tracebacks import MAX_MESSAGE_LENGTH
from envdoctor.model.failure import Failure

_ASSERTION = r"Assertion [`'\"]?.{1,300} failed"
_COMPILER = (
    r"fatal error|\berror: |\berror [A-Z]\d{4}|nvcc fatal|cannot find -l|undefined reference|: not found$"
    r"|No such file or directory|unsupported GNU version|^Killed|Killed signal"
)
# Maps the message of a vague failure to the lines that name its cause.
_CAUSE_LINES = {
    r"device-side assert|CUBLAS_STATUS|CUDNN_STATUS|cudaErrorAssert|SIGABRT": _ASSERTION,
    r"_ARRAY_API|multiarray failed to import|Numpy is not available": r"compiled using NumPy 1",
    r"NCCL|nccl": r"NCCL WARN",
    r"building extension|compiling objects|ninja|non-zero exit|[Bb]uild(?:ing)? wheel|Failed (?:to )?build"
    r"|subprocess-exited|metadata-generation": _COMPILER,
    r"(?i)CUDA setup": r"CUDA SETUP: (?!Loading|Highest|Solution|CUDA runtime path)",
}
_ERROR_LINE = re.compile(rf"{_ASSERTION}|NCCL WARN|CUDA SETUP: |{_COMPILER}|\bERROR\b|\bError\b")
_ROUTINE = re.compile(r"Warning\b|\b(?:WARNING|INFO|DEBUG)\b|(?i:\[(?:warning|info|notice)\]|^\s{0,9}warn\w*[:(.])")
_PIN = re.compile(r"[\w.-]{1,80}(?:==| {2,80})\d\S{0,40}$")
# In a report on an environment, that something is absent is a fact like any other.
_ENVIRONMENT_ENTRY = re.compile(
    r"(?i)(?!.{0,100}(?:error|fail|cannot|unable))(?:[-*] [^:]{1,60}|[^: ]{1,40} [^:]{1,60}):\s{1,40}"
    r"(?:not (?:found|installed|available)|unknown|no CUDA|could not collect)$|Vulnerability [^:]{1,40}:|not found$"
)
# Words that may report a problem. _EXPLICIT_ERROR has those that certainly do.
_COMPLAINT = re.compile(
    r"^(?:\w{1,60}\.){1,9}[A-Z]\w{1,80}: |(?i:error(?!s?[_:= ]{1,3}(?:rate|0\b))|exception|n't\b"
    r"|\b(?:fail|fatal|abort|crash|cannot|unable|invalid|missing|unsupp|unexpected|unrecogni|undefined|unknown|expect"
    r"|mismatch|incompatib|illegal|denied|refused|time[d ]{0,2}out|out of|must|requires?\b|should|not\b|only|hang"
    r"|too (?:many|large|old|small)|no (?!error|problem|fail)|stuck|exceed|conflict|corrupt|overflow|insufficient"
    r"|assert|nan\b))"
)
_SENTENCE = re.compile(r"[^\W\d]{2}\S{0,80} \S{0,80}[^\W\d]\S{0,80} \S{0,80}[^\W\d]{2}")
_GOOD_NEWS = re.compile(
    r"(?i)\b(?:success|succeeded|done|complete|finished|saved|saving|passed|satisfied|ok\b)"
    r"|\b(?:no|0) (?:error|problem|fail)|^(?:load|download|start|runn|train|collect|install|us)ing\b"
    r"|^[^:]{1,40}: \S{1,80}$|^[^:]{0,40}(?:version|type|platform)[^:]{0,20}:"
)
_JOB_FINISHED = re.compile(
    r"(?i)^.{0,40}\b(?:(?:training|fine-?tuning|job|run) (?:completed?|finished|done|succeeded)\b"
    r"|(?:finished|done|completed) (?:training|successfully)\b|exit(?:ed with)? (?:code|status):? 0\b).{0,40}$"
    r"|^\W{0,9}(?:all )?(?:done|finished)\W{0,9}$"
)
_EXPLICIT_ERROR = re.compile(
    r"(?i)\b(?:error|fatal|failed|exception|aborted|crashed|cannot|can't|could not|couldn't|unable|out of memory)\b"
    r"|: (?:(?:command )?not found|No module named|Permission denied|No such file|No space left|Disk quota exceeded"
    r"|Read-only file system|bad interpreter|unbound variable)"
)
_NO_ERROR = re.compile(
    r"(?i)\b(?:no|0|zero|without) (?:\w{1,20} )?(?:error|fail|exception)|(?:error|failed)s?\W{1,3}(?:rate|0\b)"
)
_MAX_QUOTED_LINES = 4  # so short a text is a quoted error message, even if it does not sound like one
_MAX_CLUES = 12
_NEARBY_LINES = 200
_PRECEDING_LINES = 10
_MAX_BARE_LINES = 40  # a longer text without a known sign of failure is the log of a job that did not fail


def lines_naming_cause(failure: Failure, lines: Sequence[LogLine]) -> tuple[str, ...]:
    """Returns the lines that name the cause of a failure whose own message does not."""
    messages = " ".join(link.message[:500] for link in failure.chain())
    patterns = [re.compile(cause) for vague, cause in _CAUSE_LINES.items() if re.search(vague, messages)]
    if not patterns:
        return ()
    return _distinct(line for line in lines if _matches_any(line.text, *patterns))


def complaints_near(failure_line: LogLine, prose: Sequence[LogLine]) -> list[Failure]:
    """Returns the complaints around a failure, the latest first. Warnings do not count: every job prints some."""
    nearby = [line for line in prose if abs(line.number - failure_line.number) <= _NEARBY_LINES and not _is_noise(line)]
    errors = _distinct(line for line in reversed(nearby) if _ERROR_LINE.search(line.text))
    preceding = [line.text for line in nearby if line.number <= failure_line.number][-_PRECEDING_LINES:]
    return [
        Failure("", text[-MAX_MESSAGE_LENGTH:])
        for text in (*errors, "\n".join(preceding))
        if _ERROR_LINE.search(text) or _is_complaint(text)
    ]


def bare_message(prose: Sequence[str]) -> tuple[Failure | None, Failure | None]:
    """Returns the part of a short text that sounds like an error, and the whole text if that is more.

    A rule may recognise the whole text even if no part of it sounds like an error.
    """
    lines = [line.strip() for line in prose if line.strip(" `")]
    if not 0 < len(lines) <= _MAX_BARE_LINES or sum(bool(METRIC.search(line)) for line in lines) > 1:
        return None, None
    summary_at = max((index for index, line in enumerate(lines) if TRAINER_SUMMARY in line), default=None)
    if summary_at is not None or any(map(_JOB_FINISHED.search, lines)):
        # In a job that finished, only an explicit error counts. A batch script prints "Done" whatever happened.
        errors = list(dropwhile(lambda line: not _is_explicit_error(line), lines[summary_at:]))
        return (_as_failure(errors) if errors else None), None
    start = next((index for index, line in enumerate(lines) if _is_complaint(line)), None)
    if start is None and len(lines) <= _MAX_QUOTED_LINES and all(map(_may_be_message, lines)):
        start = 0
    if start is None:
        return None, _as_failure(lines)
    if start == 0:
        return _as_failure(lines), None
    return _as_failure(lines[start:]), _as_failure(lines)


def _as_failure(lines: Sequence[str]) -> Failure:
    return Failure("", "\n".join(lines)[:MAX_MESSAGE_LENGTH])


def _matches_any(text: str, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.search(text) for pattern in patterns)


def _is_noise(line: LogLine) -> bool:
    return line.is_warning or not line.text.strip() or line.text == PROGRESS_BAR or bool(_ROUTINE.search(line.text))


def _may_be_message(text: str) -> bool:
    if not _SENTENCE.search(text) or _PIN.match(text):
        return False
    return not _matches_any(text, _ROUTINE, REASSURANCE, _GOOD_NEWS, METRIC)


def _is_complaint(text: str) -> bool:
    is_routine = _ROUTINE.search(text) or _PIN.match(text) or _ENVIRONMENT_ENTRY.match(text)
    return bool(_COMPLAINT.search(text)) and not is_routine and not REASSURANCE.search(text)


def _is_explicit_error(text: str) -> bool:
    if _ENVIRONMENT_ENTRY.match(text):
        return False
    return bool(_EXPLICIT_ERROR.search(text)) and not _matches_any(text, _NO_ERROR, _ROUTINE, REASSURANCE)


def _distinct(lines: Iterable[LogLine]) -> tuple[str, ...]:
    """Returns the first few lines that differ in more than numbers: every GPU thread repeats its assertion."""
    found: dict[str, str] = {}
    for line in lines:
        found.setdefault(re.sub(r"\d+", "", line.text), line.text.strip())
        if len(found) == _MAX_CLUES:
            break
    return tuple(found.values())
