"""Failures that print no traceback."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from envdoctor.frameworks import COMMANDS
from envdoctor.logs.cleaning import PROGRESS, Line
from envdoctor.logs.tracebacks import LONGEST_MESSAGE
from envdoctor.model.failure import Failure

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
    r"(?:^|Fatal Python error: |: line \d{1,6}: +\d{1,9} |task \d[\d,-]{0,40}: |^zsh: |^\[\d{1,3}\][+-]? +(?:\d+ )?)"
    rf"({'|'.join(_SHELL_WORDS)})(?:$|  | \(core dumped\)|: \d| python)"
)
_STATUS = re.compile(
    r"(?:exit ?code|return ?code|exit status|exited with code)\s{0,4}[:=]? ?(-\d{1,2}|13[2-9]|143)\b"
    r"|(?:Signal(?= \d+ \(SIG)|Caught signal|exited on signal|got signal:) (\d{1,2})\b"
    r"|(?:<Signals\.|with signal |killed by (?:signal )?)SIG([A-Z]{3,4})\b",
    re.IGNORECASE,
)
_OUT_OF_MEMORY = re.compile(
    r"\boom[-_]kill(?:er)?\b(?! 0)|OOMKilled|[Oo]ut of memory: Kill|task \d[\d,-]{0,40}: Out Of Memory"
    r"|Exceeded job memory limit|TERM_MEMLIMIT|killed due to the node running low on memory"
    r"|crashed after using all available RAM"
)
_TIME_LIMIT = re.compile(r"DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT")
_FATAL = re.compile(
    r"^\s{0,8}(?:ERROR: (?:Could not|No matching|Cannot install|Failed (?:to )?build|ResolutionImpossible|Package "
    r"|\S{1,200} is not a supported wheel)|error: (?:subprocess-exited|metadata-generation|externally-managed"
    r"|Distribution|command )|(?:error:|\u00d7) (?:No solution|Failed to)|LLVM ERROR|OMP: Error|\S{1,80}\.py: error: )"
    r"|: error: (?:unrecognized arguments|the following arguments are required|ambiguous option|argument -)"
    rf"|: (?:python[\d.]{{0,5}}|torchrun|accelerate|deepspeed|{'|'.join(COMMANDS)}): (?:command )?not found"
    r"|\bpython[\d.]{0,5}: (?:No module named (?!pip\b)|can't open file|Error while finding module)"
    r"|Could not load (?:library|symbol) |Unable to load any of \{|symbol lookup error|error while loading shared"
    r"|Failed to initialize NVML|Watchdog caught collective operation timeout|Error: mkl-service"
    r"|Fatal Python error: (?!Segm|Abort|Bus|Illegal|Floating)|terminate called |what\(\): "
)
_FOLLOWING = 15  # lines
_AT_MOST = 500


def _killed_by(name: str) -> Failure:
    return Failure("Signal", f"killed by SIG{name.upper()}")


def deaths(lines: Sequence[Line]) -> Iterator[tuple[Line, Failure]]:
    """Signals, and the kills of a scheduler or the kernel, each where it is first told."""
    first: dict[Failure, Line] = {}
    for line, failure in _deaths(lines):
        if len(first) < _AT_MOST:
            first.setdefault(failure, line)
    return ((line, failure) for failure, line in first.items())


def _deaths(lines: Sequence[Line]) -> Iterator[tuple[Line, Failure]]:
    for line in lines:
        text = line.text.strip()
        if _OUT_OF_MEMORY.search(text):
            yield line, Failure("OutOfHostMemory", text)
        elif _TIME_LIMIT.search(text):
            yield line, Failure("TimeLimit", text)
        elif said := _SHELL_SAYS.search(text):
            yield line, _killed_by(_SHELL_WORDS[said[1]])
        elif status := _STATUS.search(text):
            number = abs(int(status[1] or status[2] or 0)) % 128
            if name := status[3] or _SIGNALS.get(number):
                yield line, _killed_by(name)


def fatal_messages(lines: Sequence[Line]) -> Iterator[tuple[Line, Failure]]:
    """What installers, the shell, the dynamic loader and C++ say as they give up, with the lines that follow."""
    fatal = (line for line in lines if _FATAL.search(line.text) and not line.warned)
    for line in islice((line for line in fatal if not re.search(r"\bW |Warning|WARNING", line.text)), _AT_MOST):
        following = lines[line.number + 1 : line.number + _FOLLOWING]
        own = takewhile(lambda each: each.text != PROGRESS and not each.text.startswith("```"), following)
        words = [line.text.strip(), *(each.text.strip() for each in own if each.writer == line.writer)]
        if "terminate called" in words[0] and "what():" in "".join(words[1:2]):
            words[:2] = [words[1].removeprefix("what():").strip(), words[0]]
        yield line, Failure("", "\n".join(words).strip()[:LONGEST_MESSAGE])
