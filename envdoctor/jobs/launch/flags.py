"""Command-line flags, as settings."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from envdoctor.jobs.configs.settings import flattened
from envdoctor.jobs.shell.words import MORE
from envdoctor.model.setup import Entries, Entry

_FLAG = re.compile(r"--?[A-Za-z]")
_OVERRIDE = re.compile(r"[A-Za-z_][\w.]*=")  # key=value, as torchtune and LLaMA-Factory take them
_FURTHER_FLAGS = re.compile(r"\$\{?\w{0,60}(?:args|opts|options|flags|params|extra)\w{0,60}\}?", re.IGNORECASE)


def leading_flags(words: Sequence[str], source: str, switches: Collection[str]) -> tuple[Entries, list[str]]:
    """A launcher's flags, and the words from its script on. `switches` are the flags that take no value."""
    entries: Entries = {}
    rest = list(reversed(words))
    while rest and (_FLAG.match(rest[-1]) or rest[-1] == "--" or (rest[-1].startswith("$") and len(rest) > 1)):
        if _FLAG.match(rest[-1]):
            entries |= _take(rest, source, switches)
        elif rest[-1] == "--":
            rest.pop()
        elif rest[-1].endswith(".py") or "m" in entries or "module" in entries:
            break
        else:
            entries["@more"] = Entry(rest.pop(), source)
    return entries, rest[::-1]


def script_arguments(words: Sequence[str], source: str) -> tuple[Entries, list[str]]:
    """A script's flags, and its positional arguments."""
    entries: Entries = {}
    positional = []
    rest = list(reversed(words))
    while rest:
        # After a flag, such a variable may be its value, or the start of further flags.
        if len(rest) > 1 and _FLAG.match(rest[-1]) and "=" not in rest[-1] and _may_be_flags(rest[-2]):
            positional.append(rest[-2])
        if _FLAG.match(rest[-1]) or _OVERRIDE.match(rest[-1]):
            entries |= _take(rest, source, ())
        else:
            positional.append(rest.pop())
    return entries, positional


def _may_be_flags(word: str) -> bool:
    return word == MORE or bool(_FURTHER_FLAGS.fullmatch(word))


def _take(rest: list[str], source: str, switches: Collection[str]) -> Entries:
    """Remove one flag and its value from the end of the list."""
    name, equals, text = rest.pop().lstrip("-").partition("=")
    key = name.replace("-", "_")
    if not equals:
        if key in switches or not rest or _FLAG.match(rest[-1]) or rest[-1].endswith(".py"):
            negated = key.startswith("no_") and key not in switches
            return {key.removeprefix("no_") if negated else key: Entry(not negated, source)}
        text = rest.pop()
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return flattened(key, Entry(json.loads(text), source))
    return {key: Entry(None if text in ("None", "null") else text, source)}
