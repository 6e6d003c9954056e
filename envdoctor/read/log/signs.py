"""Failures that print no traceback, and the lines that tell what lies behind a vague one."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from envdoctor.model.failure import Failure
from envdoctor.read.log.cleaning import PROGRESS, Line

# Numbers are Linux's, wherever the log is read.
_SIGNALS = {1: "HUP", 2: "INT", 4: "ILL", 6: "ABRT", 7: "BUS", 8: "FPE", 9: "KILL", 11: "SEGV", 15: "TERM"}
_SHELL_WORDS = {
    "Segmentation fault": "SEGV",
    "segmentation fault": "SEGV",
    "Windows fatal exception: access violation": "SEGV",
    "Bus error": "BUS",
    "Illegal instruction": "ILL",
    "Floating point exception": "FPE",
    "Aborted": "ABRT",
    "Killed": "KILL",
    "killed": "KILL",
}
_SHELL_SAYS = re.compile(
    rf"(?:^|Fatal Python error: |: line \d{{1,6}}: +\d{{1,9}} |task \d[\d,-]{{0,40}}: |^zsh: |^\[\d{{1,3}}\][+-]? +(?:\d+ )?)"
    rf"({'|'.join(_SHELL_WORDS)})(?:$|  | \(core dumped\)|: \d| python)"
)
_STATUS = re.compile(
    r"(?:exit ?code|return ?code|exit status|exited with code)\s{0,4}[:=]? ?(-\d{1,2}|13[2-9]|143)\b"
    r"|(?:Signal|Caught signal|exited on signal|got signal:) (\d{1,2})\b"
    r"|(?:<Signals\.|with signal |killed by (?:signal )?)SIG([A-Z]{3,4})\b",
    re.IGNORECASE,
)
_OUT_OF_MEMORY = re.compile(
    r"oom[-_]kill|OOMKilled|[Oo]ut of memory: Kill|task \d[\d,-]{0,40}: Out Of Memory|Exceeded job memory limit"
    r"|TERM_MEMLIMIT|killed due to the node running low on memory|crashed after using all available RAM"
)
_TIME_LIMIT = re.compile(r"DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT")
_FATAL = re.compile(
    r"^\s{0,8}(?:ERROR: (?!pip's dependency resolver)(?:Could not|No matching|Cannot install|Failed (?:to )?build|Resolu"
    r"|Package |\S{1,200} is not a supported wheel)|error: (?:subprocess-exited|metadata-generation|externally-managed"
    r"|Failed to|Distribution|command )|\u00d7 (?:No solution|Failed to)|LLVM ERROR|OMP: Error|\S{1,80}\.py: error: )"
    r"|Could not load (?:library|symbol) |Unable to load any of \{|symbol lookup error|error while loading shared librar"
    r"|Failed to initialize NVML|Watchdog caught collective operation timeout|Error: mkl-service"
    r"|Fatal Python error: (?!Segm|Abort|Bus|Illegal|Floating)|terminate called |what\(\): "
)
_ASSERTION = r"Assertion [`'\"]?.{1,300} failed"
_COMPILER = (
    r"fatal error|\berror: |\berror [A-Z]\d{4}|nvcc fatal|cannot find -l|undefined reference|: not found$"
    r"|No such file or directory|unsupported GNU version|^Killed|Killed signal"
)
# A vague failure, and the lines that say more.
_BEHIND = [
    (re.compile(vague), re.compile(telling))
    for vague, telling in (
        (r"device-side assert|CUBLAS_STATUS|CUDNN_STATUS|cudaErrorAssert|SIGABRT", _ASSERTION),
        (r"_ARRAY_API|multiarray failed to import|Numpy is not available", r"compiled using NumPy 1"),
        (r"NCCL|nccl", r"NCCL WARN"),
        (r"building extension|compiling objects|ninja|returned non-zero exit|[Bb]uild|subprocess-exited", _COMPILER),
        (r"CUDA S[Ee][Tt][Uu][Pp]|bitsandbytes", r"CUDA SETUP: (?!Loading|Highest|Solution|CUDA runtime path)"),
    )
]
_TELLING = re.compile(rf"{_ASSERTION}|NCCL WARN|CUDA SETUP: |{_COMPILER}|\bERROR\b|\bError\b")
_TOLD_AT_MOST = 12
_FOLLOWING = 15

ROUTINE = re.compile(
    r"Warning\b|\b(?:WARNING|INFO|DEBUG|NOTICE)\b|(?i:\[(?:warning|info|notice)\]|^\s*warn\w*[:(.])|^\s*$"
)
_COMPLAINT = re.compile(
    r"(?i)error(?!s?[_:= ]{1,3}(?:rate|0\b))|exception|\b(?:fail|fatal|abort|crash|cannot|unable|invalid|missing|unsupp"
    r"|unexpected|unrecogni|undefined|unknown|expect|mismatch|incompatib|illegal|denied|refused|time[d ]{0,2}out|out of"
    r"|must|requires?\b|should|too (?:many|large|old|small)|not\b|no (?!error|problem|fail)|only|hang|stuck|exceed"
    r"|conflict|corrupt|overflow|insufficient|assert|nan\b)|n't\b"
)


def killed_by(name: str) -> Failure:
    return Failure("Signal", f"killed by SIG{name.upper()}")


def deaths(lines: Sequence[Line]) -> Iterator[tuple[Line, Failure]]:
    """Signals, and the kills of a scheduler or the kernel."""
    for line in lines:
        text = line.text.strip()
        if _OUT_OF_MEMORY.search(text):
            yield line, Failure("OutOfHostMemory", text)
        elif _TIME_LIMIT.search(text):
            yield line, Failure("TimeLimit", text)
        elif said := _SHELL_SAYS.search(text):
            yield line, killed_by(_SHELL_WORDS[said[1]])
        elif status := _STATUS.search(text):
            number = abs(int(status[1] or status[2] or 0)) % 128
            if name := status[3] or _SIGNALS.get(number):
                yield line, killed_by(name)


def fatal_messages(lines: Sequence[Line]) -> Iterator[tuple[Line, Failure]]:
    """What installers, the dynamic loader and C++ say as they give up, each with the lines that go on from it."""
    for index, line in enumerate(lines):
        if _FATAL.search(line.text) and not line.warned and not re.search(r"\bW |Warning|WARNING", line.text):
            following = lines[index + 1 : index + _FOLLOWING]
            own = takewhile(lambda each: each.text != PROGRESS and not each.text.startswith("```"), following)
            words = [line.text.strip(), *(each.text.strip() for each in own if each.writer == line.writer)]
            if "terminate called" in words[0] and "what():" in "".join(words[1:2]):
                words[:2] = [f"{words[1].removeprefix('what():').strip()}", words[0]]
            yield line, Failure("", "\n".join(words).strip()[:4000])


def lines_behind(failure: Failure, lines: Sequence[Line]) -> tuple[str, ...]:
    """The lines that name the cause of a failure whose own message does not."""
    words = " ".join(link.message[:500] for link in failure.chain())
    patterns = [telling for vague, telling in _BEHIND if vague.search(words)]
    return _distinct(line for line in lines if any(each.search(line.text) for each in patterns)) if patterns else ()


def telling(lines: Sequence[Line]) -> tuple[str, ...]:
    return _distinct(line for line in reversed(lines) if _TELLING.search(line.text))


def complains(text: str) -> bool:
    return bool(_COMPLAINT.search(text)) and not ROUTINE.search(text)


def _distinct(lines: Iterator[Line]) -> tuple[str, ...]:
    """The first few, where lines that differ only in numbers count as one: every GPU thread repeats its assertion."""
    found: dict[str, str] = {}
    for line in lines:
        found.setdefault(re.sub(r"\d+", "", line.text), line.text.strip())
        if len(found) == _TOLD_AT_MOST:
            break
    return tuple(found.values())
