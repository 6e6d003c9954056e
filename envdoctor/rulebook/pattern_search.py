"""Searches with a rule's pattern. Compiling all of them would take a quarter of an `explain`, and few can match."""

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
    """As `re.search`."""
    return _compiled(pattern).search(text) if any(words in text for words in _needed_words(pattern)) else None


@cache
def _needed_words(pattern: str) -> list[str]:
    """For each alternative, the longest plain text that every match of it holds."""
    if _FLAGS.search(pattern):
        return [""]
    outline, groups = _ESCAPE_CLASS_OR_COMMENT.sub(lambda found: "" if found["comment"] else ".", pattern), 1
    while groups:
        outline, groups = _INNERMOST_GROUP.subn(".", outline)
    return [max(_PLAIN.findall(_COUNTED.sub(".", branch)), key=len, default="") for branch in outline.split("|")]
