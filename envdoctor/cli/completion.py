"""What a shell is offered for the values of options. Where that is nothing, it offers file names."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import CHOICES, KEYS, SWITCHES
from envdoctor.pipeline.checks import BUILT_IN_IDS
from envdoctor.pipeline.project import read_project
from envdoctor.prologue.hooks import NAMES
from envdoctor.rulebook.loader import load_rules
from envdoctor.rulebook.probe_specs import probe_specs
from envdoctor.runtime.cache import Cache

Completer = Callable[[str], list[str]]  # Typer keeps those that begin with what was typed


def prepare_completion() -> dict[str, Completer]:
    """The completers, by option."""
    key = _rejoin_bash_words()
    return {
        "--set": lambda incomplete: _values(key) if key else _settings(incomplete),
        "--probe": lambda incomplete: list(probe_specs()),
        "--ignore": lambda incomplete: sorted(BUILT_IN_IDS.union(rule_ids(incomplete))),
        "--scheduler": lambda incomplete: list(NAMES),
    }


def completing_without_command() -> bool:
    line = os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS", "")
    return "_ENVDOCTOR_COMPLETE" in os.environ and bool(re.match(r"\S+\s+-", line))


def rule_ids(incomplete: str) -> list[str]:
    with suppress(EnvdoctorError):  # the command itself will say what is wrong
        return sorted(load_rules(read_project().rules, Cache.of_user(True)))
    return []


def _values(key: str) -> list[str]:
    return ["true", "false"] if key in SWITCHES else list(CHOICES.get(key, ()))


def _settings(incomplete: str) -> list[str]:
    keys = [f"{key}=" for key in KEYS if f"{key}=".startswith(incomplete) or incomplete.startswith(f"{key}=")]
    if len(keys) != 1:
        return keys
    # After a lone offer a shell types a space, so a key with no choices of its own makes two.
    return [keys[0] + value for value in _values(keys[0][:-1]) or ["", "VALUE"] * ("=" not in incomplete)]


def _rejoin_bash_words() -> str:
    """Bash splits words at `=`, and completes only what follows it. Returns KEY if that is the value of --set KEY=."""
    if not os.environ.get("COMP_CWORD", "").isdigit() or "\n=" not in os.environ.get("COMP_WORDS", ""):
        return ""
    words = os.environ["COMP_WORDS"].split("\n")[: int(os.environ["COMP_CWORD"]) + 1]
    line = re.sub(r"\n=(?:\n(?!$|-)|$)", "=", "\n".join(words))
    line = re.sub(r"(?m)^(--[\w-]+)=", r"\1\n", line)
    *words, last = line.split("\n")
    key, _, incomplete = last.rpartition("=")
    os.environ.update(COMP_WORDS="\n".join([*words, incomplete]), COMP_CWORD=str(len(words)))
    return key
