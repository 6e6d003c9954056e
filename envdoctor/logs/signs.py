"""Finds the failures that print no traceback: signals, a scheduler's kills and fatal messages."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from envdoctor.frameworks import COMMANDS
from envdoctor.logs.cleaning import PROGRESS_BAR, LogLine
from envdoctor.logs.tracebacks import MAX_MESSAGE_LENGTH
from envdoctor.model.failure import Failure, killed_by

# Numbers are Linux's, wherever the log is read.
_SIGNALS = {1: "HUP", 2: "INT", 4: "ILL", 6: "ABRT", 7: "BUS", 8: "FPE", 9: "KILL", 11: "SEGV", 15: "TERM"}
_SHELL_SIGNAL_NAMES = {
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
_SHELL_REPORT = re.compile(
    r"(?:^|Fatal Python error: |: line \d{1,6}: +\d{1,9} |task \d[\d,-]{0,40}: |^zsh: |^\[\d{1,3}\][+-]? +(?:\d+ )?)"
    rf"({'|'.join(_SHELL_SIGNAL_NAMES)})(?:$|  | \(core dumped\)|: \d| python)"
)
_EXIT_STATUS = re.compile(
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
_WARNING = re.compile(r"\bW |Warning|WARNING")
_MAX_MESSAGE_LINES = 15
_MAX_SIGNS = 500


class Sign(NamedTuple):
    """A failure without a traceback, and the line that shows it."""

    line: LogLine
    failure: Failure
    signal: str | None = None  # such as SIGKILL, if one ended the process


def kills(lines: Sequence[LogLine]) -> list[Sign]:
    """Returns each signal, and each kill by a scheduler or the kernel, at its first mention."""
    first: dict[Failure, Sign] = {}
    for line in lines:
        if len(first) < _MAX_SIGNS and (sign := _kill_in(line)):
            first.setdefault(sign.failure, sign)
    return list(first.values())


def _kill_in(line: LogLine) -> Sign | None:
    text = line.text.strip()
    if _OUT_OF_MEMORY.search(text):
        return Sign(line, Failure("OutOfHostMemory", text))
    if _TIME_LIMIT.search(text):
        return Sign(line, Failure("TimeLimit", text))
    if name := _signal_name_in(text):
        signal = f"SIG{name.upper()}"
        return Sign(line, Failure("Signal", killed_by(signal)), signal)
    return None


def _signal_name_in(text: str) -> str | None:
    if report := _SHELL_REPORT.search(text):
        return _SHELL_SIGNAL_NAMES[report[1]]
    if status := _EXIT_STATUS.search(text):
        exit_code, number, name = status.groups()
        return name or _SIGNALS.get(abs(int(exit_code or number)) % 128)
    return None


def fatal_messages(lines: Sequence[LogLine]) -> Iterator[Sign]:
    """Yields what installers, the shell, the dynamic loader and C++ print as they give up, with the next lines."""
    fatal = (line for line in lines if _FATAL.search(line.text) and not (line.is_warning or _WARNING.search(line.text)))
    for first in islice(fatal, _MAX_SIGNS):
        following = takewhile(_may_continue_message, lines[first.number + 1 : first.number + _MAX_MESSAGE_LINES])
        message = [line.text.strip() for line in (first, *following) if line.writer == first.writer]
        if "terminate called" in message[0] and len(message) > 1 and "what():" in message[1]:
            # C++ gives the reason on the second line, and the first line becomes the headline.
            message[:2] = [message[1].removeprefix("what():").strip(), message[0]]
        yield Sign(first, Failure("", "\n".join(message).strip()[:MAX_MESSAGE_LENGTH]))


def _may_continue_message(line: LogLine) -> bool:
    return line.text != PROGRESS_BAR and not line.text.startswith("```")
