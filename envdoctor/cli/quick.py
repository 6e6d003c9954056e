"""Reads a plain, correct command line without Typer, which takes as long to import as a cached check takes to run.

Help, completion and every mistake are left to Typer, which is given the same declarations.
"""

import inspect
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, get_args

from envdoctor.cli.options import Argument, Many, Option


def quickly_parsed(command: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """The command's arguments, or None if there is any doubt."""
    values: dict[str, Any] = {}
    options, places = {}, []
    for name, parameter in inspect.signature(command).parameters.items():
        kind, declared = get_args(parameter.annotation)
        if isinstance(declared, Option):
            options[declared.flag], values[name] = (name, kind), parameter.default
        elif isinstance(declared, Argument) and kind is str:
            places.append(name)
        else:
            return None
    rest = iter(words)
    try:
        for word in rest:
            flag, equals, text = word.partition("=")
            if word == "-" or not word.startswith("-"):
                values[places.pop(0)] = word
                continue
            name, kind = options[flag]
            if kind is bool and equals:
                return None
            values[name] = kind is bool or _converted(kind, text if equals else next(rest), values[name])
    except (LookupError, StopIteration, ValueError):
        return None
    return None if places else values


def _converted(kind: Any, text: str, earlier: Any) -> Any:
    if kind == Many:
        return [*(earlier or ()), text]
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(text.lower())
    if kind is float:
        return float(text)
    if kind not in (str, str | None):
        raise ValueError(kind)
    return text
