"""Collects the arguments of a script's calls as settings."""

import ast
import re
from collections.abc import Callable, Iterable
from typing import Any

from envdoctor.model.setup import UNKNOWN, Entries, Entry
from envdoctor.read.entries import flattened
from envdoctor.read.syntax import MORE, Call, Source

TRL_KINDS = "SFT|DPO|GRPO|KTO|ORPO|CPO|RLOO|PPO|Reward|PRM|GKD|BCO|XPO|OnlineDPO|NashMD"
ARGUMENTS = re.compile(rf"\w*TrainingArguments|({TRL_KINDS})Config")


def agreed(values: Iterable[Any]) -> Any:
    """The value that all the alternatives have, or UNKNOWN."""
    rest = iter(values)
    first = next(rest)
    return first if first is UNKNOWN or all(each == first for each in rest) else UNKNOWN


class Gatherer:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.entries: Entries = {}
        self.model = "model"  # the name of the one that is trained
        self.bases = {each.name: source.path(each.bases[0]) for each in source.classes if each.bases}
        self.calls_by_node: dict[ast.expr, Call] = {call.node: call for call in source.calls}

    def first(self, test: Callable[[Call], object]) -> Call | None:
        return next(filter(test, self.source.calls), None)

    def base(self, call: Call) -> str:
        """The name called, or that of the class which the script derives it from."""
        return self.bases.get(call.path, call.path).rpartition(".")[2]

    def put(self, key: str, value: Any, node: ast.expr | None = None) -> None:
        self.entries |= flattened(key, Entry(value, self.source.name, node.lineno if node else None))

    def leave_open(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.entries.setdefault(key, Entry(UNKNOWN, self.source.name))

    def take(self, calls: list[Call], keys: Iterable[str] | None, unseen: Iterable[str]) -> None:
        """The arguments of a call; of several alternatives, those that they agree on."""
        given = [self.source.keywords(call.node) for call in calls]
        for key in {key: None for each in given for key in each if keys is None or key in keys}:
            values = (self.source.value(each[key]) if key in each else UNKNOWN for each in given)
            self.put(key, agreed(values), given[0].get(key))
        if any(MORE in each for each in given):
            self.leave_open(unseen)

    def alternatives(self, test: Callable[[Call], object]) -> list[Call]:
        """The first such call, as later ones reload or merge; but all that lie in branches if it does."""
        calls = list(filter(test, self.source.calls))
        return [call for call in calls if call.conditional] if calls and calls[0].conditional else calls[:1]

    def is_arguments(self, call: Call) -> bool:
        return bool(ARGUMENTS.fullmatch(self.base(call)))
