"""Times a symptom's pattern on text that is made to slow it down."""

import re
import time
from collections.abc import Iterator
from itertools import accumulate

from envdoctor.rulebook.symptoms import MESSAGE_WINDOW

LIMIT_SECONDS = 0.25  # of processor time, for one message
# Small steps first, so that an exponential pattern is caught while it still ends.
_REPEATS = (10, 14, 18, 22, 26, 32, 48, 100, 300, 1000, MESSAGE_WINDOW)
_SYNTAX = re.compile(r"\(\?[:=!<a-zA-Z]*\)?|\[(?:\\.|[^\]])+\]|\\[A-Za-z]|\{[\d,]*\}|(?<!\\)[.^$*+?()|]")
_FILLERS = ("a", "A", "1", " ", "a ", "a.", "a/", "1,")
_MAX_LITERALS = 4


def slow_input(pattern: str) -> str | None:
    """Describes a message on which the pattern takes too long, or returns None if it finds none."""
    compiled = re.compile(pattern)
    if not re.search(r"(?<!\\)[*+{]", pattern):
        return None  # nothing in it repeats
    for lead, unit in _worst_case_inputs(pattern):
        for repeats in _REPEATS:
            text = (lead + unit * repeats)[: MESSAGE_WINDOW - 1] + "\n\0"
            started = time.process_time()
            compiled.search(text)
            if time.process_time() - started > LIMIT_SECONDS:
                repeated = f"{unit!r} repeated {repeats} times"
                return f"{lead!r} followed by {repeated}" if lead else repeated
            if len(text) > MESSAGE_WINDOW:
                break
    return None


def _worst_case_inputs(pattern: str) -> Iterator[tuple[str, str]]:
    """Yields the start of a match, and a piece to repeat after it. The text that they make never completes a match."""
    words = [piece.replace("\\", "") for piece in _SYNTAX.split(pattern) if piece][:_MAX_LITERALS]
    leads = list(accumulate(words))
    in_classes = re.findall(r"\[([^\\^])", pattern)
    yield from (("", unit) for unit in dict.fromkeys([*_FILLERS, *in_classes, *words, *leads]) if unit)
    yield from ((lead, unit) for lead in leads for unit in dict.fromkeys([*_FILLERS, *in_classes, *words]) if unit)
