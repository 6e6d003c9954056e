"""Searches with a rule's pattern, which is compiled only if the text has the words that a match needs.

Compiling every pattern would take a quarter of the time of `explain`, and few of them can match.
"""

import re
from functools import cache

_FLAGS = re.compile(r"\(\?[a-zA-Z]+\)|\(\?[a-zA-Z]*x")  # these change what plain text stands for
_ESCAPE_CLASS_OR_COMMENT = re.compile(
    r"\\(?:[bdsw]|N\{[^}]*\}|\w+|.)|\[\^?\]?(?:\\.|[^\]\\])*\]|(?P<comment>\(\?#(?:\\.|[^)\\])*\))", re.DOTALL
)
_INNERMOST_GROUP = re.compile(r"\([^()]*\)")
_COUNTED = re.compile(r".(?:[?*]|\{[\d,]*\})", re.DOTALL)
_PLAIN = re.compile(r"[\w ]+")

_compiled = cache(re.compile)  # there are more patterns than re's own cache holds


def search(pattern: str, text: str) -> re.Match[str] | None:
    """Returns what `re.search` would."""
    return _compiled(pattern).search(text) if any(words in text for words in _needed_words(pattern)) else None


@cache
def _needed_words(pattern: str) -> list[str]:
    """Returns, for each alternative of the pattern, the longest plain text that every match of it holds."""
    if _FLAGS.search(pattern):
        return [""]
    # Each escape, class and group becomes a dot, which leaves the plain text and the outermost `|`.
    outline = _ESCAPE_CLASS_OR_COMMENT.sub(lambda found: "" if found["comment"] else ".", pattern)
    while _INNERMOST_GROUP.search(outline):
        outline = _INNERMOST_GROUP.sub(".", outline)
    return [max(_PLAIN.findall(_COUNTED.sub(".", branch)), key=len, default="") for branch in outline.split("|")]
