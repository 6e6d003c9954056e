"""Guards: boolean formulas that say when a line runs, as far as the installed packages and the job facts decide it.

A guard is True, False, an atom, or a tuple of `&` or `|` and the guards that it joins. The shipped record stores guards
in this form. An atom is one of these strings, or its negation, which starts with `!`:

    peft                  that module can be imported
    peft>=0.7             its version is in that range; `python<3.9` is about the interpreter
    @torch.uint16         that name exists
    job:precision=fp16    the job fact has that value
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from envdoctor.apidrift.model import top_module

Guard = bool | str | tuple[Any, ...]

MAYBE = "?"  # depends on a value that is known only at run time; it is its own negation
UNDECIDED = "~"  # a version test that could not be evaluated: neither it nor its negation is taken to be true
JOB_FACT = "job:"
_MAX_ATOMS = 40
_VERSION_ATOM = re.compile(r"([\w.]+)([<>=!].*)")
_OPPOSITE_OPERATORS = {"<=": ">", ">=": "<", "==": "!=", "!=": "==", "<": ">=", ">": "<="}  # the longer ones first


def all_of(*guards: Guard) -> Guard:
    return _join("&", guards)


def any_of(*guards: Guard) -> Guard:
    return _join("|", guards)


def _join(operator: str, guards: tuple[Guard, ...]) -> Guard:
    """Joins guards and simplifies the result. One that grows too large becomes MAYBE."""
    neutral = operator == "&"
    parts: dict[Guard, None] = {}
    for guard in guards:
        if isinstance(guard, bool):
            if guard is not neutral:
                return guard
        elif isinstance(guard, tuple) and guard[0] == operator:
            parts.update(dict.fromkeys(guard[1:]))
        else:
            parts[guard] = None
    if len(parts) < 2:
        return next(iter(parts), neutral)
    if any(isinstance(part, str) and f"!{part}" in parts for part in parts):
        return not neutral
    joined = (operator, *parts)
    return joined if sum(1 for _ in atoms(joined)) <= _MAX_ATOMS else MAYBE


def negated(guard: Guard) -> Guard:
    if isinstance(guard, bool):
        return not guard
    if guard == MAYBE:
        return guard
    if isinstance(guard, str):
        return guard[1:] if is_negated(guard) else f"!{guard}"
    return ("|" if guard[0] == "&" else "&", *map(negated, guard[1:]))


def if_else(test: Guard, yes: Guard, no: Guard) -> Guard:
    """Returns the guard that is `yes` where the test is true, and `no` where it is false."""
    if yes == no:
        return yes
    if yes is True:
        return any_of(test, no)
    if no is True:
        return any_of(negated(test), yes)
    return any_of(all_of(test, yes), all_of(negated(test), no))


def assuming(guard: Guard, *, maybe: bool) -> Guard:
    """Replaces each MAYBE. With False the result says when the guard is certainly true; with True, when it may be."""
    if isinstance(guard, tuple):
        return _join(guard[0], tuple(assuming(part, maybe=maybe) for part in guard[1:]))
    return maybe if guard == MAYBE else guard


def atoms(guard: Guard) -> Iterator[str]:
    if isinstance(guard, str):
        yield guard
    elif not isinstance(guard, bool):
        for part in guard[1:]:
            yield from atoms(part)


def true_atoms(guard: Guard, is_true: Callable[[str], bool]) -> tuple[str, ...] | None:
    """Evaluates a guard. Returns the atoms that make it true, or None if it is false."""
    if isinstance(guard, bool):
        return () if guard else None
    if isinstance(guard, str):
        return (guard,) if is_true(guard) else None
    results = (true_atoms(part, is_true) for part in guard[1:])
    if guard[0] == "|":
        return next((result for result in results if result is not None), None)
    collected: tuple[str, ...] = ()
    for result in results:
        if result is None:
            return None
        collected += result
    return collected


def is_negated(atom: str) -> bool:
    return atom.startswith("!")


def is_job_fact(atom: str) -> bool:
    return atom.lstrip("!").startswith(JOB_FACT)


def split_atom(atom: str) -> tuple[str, str]:
    """Returns the top-level module that an atom is about, and its range of versions, which may be empty."""
    subject = atom.lstrip("!@")
    if match := _VERSION_ATOM.fullmatch(subject):
        return top_module(match[1]), match[2]
    return top_module(subject), ""


def falsifying_range(atom: str) -> str:
    """Returns the versions for which an atom is false: ">=2" for both `a<2` and `!a>=2`. Empty if it has no range."""
    bounds = split_atom(atom)[1]
    if not bounds or is_negated(atom):
        return bounds
    operator = next(filter(bounds.startswith, _OPPOSITE_OPERATORS))
    return _OPPOSITE_OPERATORS[operator] + bounds.removeprefix(operator)
