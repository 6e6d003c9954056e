"""Makes any text safe to print on a terminal."""

import re

# Control characters, and those that reorder or break a line invisibly. It is slow to compile, and seldom needed.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """The text as one line, with its control characters written as escapes."""
    if text.isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda match: " " if match[0] in "\t\n" else ascii(match[0])[1:-1], text)
