"""What stands around a failure and may tell its cause, and a text that is nothing but a message."""

import re
from collections.abc import Iterable, Sequence
from itertools import dropwhile

from envdoctor.logs.cleaning import PROGRESS, Line
from envdoctor.logs.exception_line import REASSURANCE
from envdoctor.logs.losses import METRIC
from envdoctor.logs.tracebacks import LONGEST_MESSAGE
from envdoctor.model.failure import Failure

_ASSERTION = r"Assertion [`'\"]?.{1,300} failed"
_COMPILER = (
    r"fatal error|\berror: |\berror [A-Z]\d{4}|nvcc fatal|cannot find -l|undefined reference|: not found$"
    r"|No such file or directory|unsupported GNU version|^Killed|Killed signal"
)
# A vague failure, and the lines that say more.
_BEHIND = {
    r"device-side assert|CUBLAS_STATUS|CUDNN_STATUS|cudaErrorAssert|SIGABRT": _ASSERTION,
    r"_ARRAY_API|multiarray failed to import|Numpy is not available": r"compiled using NumPy 1",
    r"NCCL|nccl": r"NCCL WARN",
    r"building extension|compiling objects|ninja|non-zero exit|[Bb]uild(?:ing)? wheel|Failed (?:to )?build"
    r"|subprocess-exited|metadata-generation": _COMPILER,
    r"(?i)CUDA setup": r"CUDA SETUP: (?!Loading|Highest|Solution|CUDA runtime path)",
}
_TELLING = re.compile(rf"{_ASSERTION}|NCCL WARN|CUDA SETUP: |{_COMPILER}|\bERROR\b|\bError\b")
_ROUTINE = re.compile(r"Warning\b|\b(?:WARNING|INFO|DEBUG)\b|(?i:\[(?:warning|info|notice)\]|^\s{0,9}warn\w*[:(.])")
_PIN = re.compile(r"[\w.-]{1,80}(?:==| {2,80})\d\S{0,40}$")
# In a report on an environment, that something is absent is a fact like any other.
_ENTRY = re.compile(
    r"(?i)(?!.{0,100}(?:error|fail|cannot|unable))(?:[-*] [^:]{1,60}|[^: ]{1,40} [^:]{1,60}):\s{1,40}"
    r"(?:not (?:found|installed|available)|unknown|no CUDA|could not collect)$|Vulnerability [^:]{1,40}:|not found$"
)
_COMPLAINT = re.compile(
    r"^(?:\w{1,60}\.){1,9}[A-Z]\w{1,80}: |(?i:error(?!s?[_:= ]{1,3}(?:rate|0\b))|exception|n't\b"
    r"|\b(?:fail|fatal|abort|crash|cannot|unable|invalid|missing|unsupp|unexpected|unrecogni|undefined|unknown|expect"
    r"|mismatch|incompatib|illegal|denied|refused|time[d ]{0,2}out|out of|must|requires?\b|should|not\b|only|hang"
    r"|too (?:many|large|old|small)|no (?!error|problem|fail)|stuck|exceed|conflict|corrupt|overflow|insufficient"
    r"|assert|nan\b))"
)
_SENTENCE = re.compile(r"[^\W\d]{2}\S{0,80} \S{0,80}[^\W\d]\S{0,80} \S{0,80}[^\W\d]{2}")
_ALL_IS_WELL = re.compile(
    r"(?i)\b(?:success|succeeded|done|complete|finished|saved|saving|passed|satisfied|ok\b)"
    r"|\b(?:no|0) (?:error|problem|fail)|^(?:load|download|start|runn|train|collect|install|us)ing\b"
    r"|^[^:]{1,40}: \S{1,80}$|^[^:]{0,40}(?:version|type|platform)[^:]{0,20}:"
)
_TRAINER_SUMMARY = "train_runtime"
_CLOSING = re.compile(
    r"(?i)^.{0,40}\b(?:(?:training|fine-?tuning|job|run) (?:completed?|finished|done|succeeded)\b"
    r"|(?:finished|done|completed) (?:training|successfully)\b|exit(?:ed with)? (?:code|status):? 0\b).{0,40}$"
    r"|^\W{0,9}(?:all )?(?:done|finished)\W{0,9}$"
)
_ALARM = re.compile(
    r"(?i)\b(?:error|fatal|failed|exception|aborted|crashed|cannot|can't|could not|couldn't|unable|out of memory)\b"
    r"|: (?:(?:command )?not found|No module named|Permission denied|No such file|No space left|Disk quota exceeded"
    r"|Read-only file system|bad interpreter|unbound variable)"
)
_NO_ALARM = re.compile(
    r"(?i)\b(?:no|0|zero|without) (?:\w{1,20} )?(?:error|fail|exception)|(?:error|failed)s?\W{1,3}(?:rate|0\b)"
)
_QUOTED = 4  # lines; whoever hands in so few is quoting a message, however calm its words
_TOLD_AT_MOST = 12
_NEAR, _JUST_BEFORE = 200, 10  # lines
_SHORT = 40  # lines; a longer text without a known sign of failure is the log of a job that did not fail


def lines_behind(failure: Failure, lines: Sequence[Line]) -> tuple[str, ...]:
    """The lines that name the cause of a failure whose own message does not."""
    words = " ".join(link.message[:500] for link in failure.chain())
    patterns = [re.compile(telling) for vague, telling in _BEHIND.items() if re.search(vague, words)]
    return _distinct(line for line in lines if any(each.search(line.text) for each in patterns)) if patterns else ()


def said_near(place: Line, prose: Sequence[Line]) -> list[Failure]:
    """Complaints around a failure, the latest first. Warnings are none: every job prints some."""
    near = [line for line in prose if abs(line.number - place.number) <= _NEAR and not line.warned]
    near = [line for line in near if line.text.strip() and line.text != PROGRESS and not _ROUTINE.search(line.text)]
    said = _distinct(line for line in reversed(near) if _TELLING.search(line.text))
    before = "\n".join([line.text for line in near if line.number <= place.number][-_JUST_BEFORE:])
    return [
        Failure("", text[-LONGEST_MESSAGE:]) for text in (*said, before) if _TELLING.search(text) or _complains(text)
    ]


def bare_message(prose: Sequence[str]) -> tuple[Failure | None, Failure | None]:
    """In a short text: the part that sounds like an error, and the whole, which a rule may know even if none does."""
    words = [line.strip() for line in prose if line.strip(" `")]
    if not 0 < len(words) <= _SHORT or sum(bool(METRIC.search(line)) for line in words) > 1:
        return None, None
    trained = max((index for index, line in enumerate(words) if _TRAINER_SUMMARY in line), default=None)
    if trained is not None or any(map(_CLOSING.search, words)):
        # What such a job says is a remark, unless it calls it an error. A batch script says "Done" whatever happened.
        alarms = list(dropwhile(lambda line: not _is_alarm(line), words[trained:]))
        return (Failure("", "\n".join(alarms)[:LONGEST_MESSAGE]) if alarms else None), None
    start = next((index for index, line in enumerate(words) if _complains(line)), None)
    if start is None and len(words) <= _QUOTED and all(map(_may_be_message, words)):
        start = 0
    error = None if start is None else Failure("", "\n".join(words[start:])[:LONGEST_MESSAGE])
    return error, None if start == 0 else Failure("", "\n".join(words)[:LONGEST_MESSAGE])


def _may_be_message(text: str) -> bool:
    calm = (_ROUTINE, REASSURANCE, _ALL_IS_WELL, METRIC)
    return bool(_SENTENCE.search(text)) and not _PIN.match(text) and not any(each.search(text) for each in calm)


def _complains(text: str) -> bool:
    is_calm = _ROUTINE.search(text) or _PIN.match(text) or _ENTRY.match(text)
    return bool(_COMPLAINT.search(text)) and not is_calm and not REASSURANCE.search(text)


def _is_alarm(text: str) -> bool:
    """Does a line say in so many words that something went wrong?"""
    if _ENTRY.match(text):
        return False
    calm = (_NO_ALARM, _ROUTINE, REASSURANCE)
    return bool(_ALARM.search(text)) and not any(each.search(text) for each in calm)


def _distinct(lines: Iterable[Line]) -> tuple[str, ...]:
    """The first few, where lines that differ only in numbers count as one: every GPU thread repeats its assertion."""
    found: dict[str, str] = {}
    for line in lines:
        found.setdefault(re.sub(r"\d+", "", line.text), line.text.strip())
        if len(found) == _TOLD_AT_MOST:
            break
    return tuple(found.values())
