"""The condition under which a line of a library runs, as far as installed packages and job facts decide it.

An atom is text: `peft` (that module can be imported), `peft>=0.7`, `python<3.9`, `@torch.uint16` (that name exists),
`job:precision=fp16`, or any of them after `!`. A tuple joins guards with `&` or `|`.
"""

from collections.abc import Callable, Iterator
from typing import Any

Guard = bool | str | tuple[Any, ...]

MAYBE = "?"  # depends on something that only the running program knows; its own opposite
UNDECIDED = "~"  # a test of versions that could not be worked out: neither it nor its opposite is taken to hold
_MOST_ATOMS = 40


def all_of(*guards: Guard) -> Guard:
    return _joined("&", guards)


def any_of(*guards: Guard) -> Guard:
    return _joined("|", guards)


def _joined(operator: str, guards: tuple[Guard, ...]) -> Guard:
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
    return joined if sum(1 for _ in atoms(joined)) <= _MOST_ATOMS else MAYBE


def negated(guard: Guard) -> Guard:
    if isinstance(guard, bool):
        return not guard
    if isinstance(guard, str):
        return guard if guard == MAYBE else guard[1:] if guard.startswith("!") else f"!{guard}"
    return ("|" if guard[0] == "&" else "&", *map(negated, guard[1:]))


def chosen(test: Guard, yes: Guard, no: Guard) -> Guard:
    """`yes` where the test holds, and `no` where it does not."""
    if yes == no:
        return yes
    if yes is True or no is True:
        return any_of(test, no) if yes is True else any_of(negated(test), yes)
    return any_of(all_of(test, yes), all_of(negated(test), no))


def assuming(guard: Guard, maybe: bool) -> Guard:
    """With False, where the guard surely holds; with True, where it possibly does."""
    if isinstance(guard, tuple):
        return _joined(guard[0], tuple(assuming(part, maybe) for part in guard[1:]))
    return maybe if guard == MAYBE else guard


def atoms(guard: Guard) -> Iterator[str]:
    if isinstance(guard, str):
        yield guard
    elif not isinstance(guard, bool):
        for part in guard[1:]:
            yield from atoms(part)


def reasons(guard: Guard, holds: Callable[[str], bool]) -> tuple[str, ...] | None:
    """The atoms that make the guard true, or None if it is not."""
    if isinstance(guard, bool):
        return () if guard else None
    if isinstance(guard, str):
        return (guard,) if holds(guard) else None
    found: tuple[str, ...] = ()
    for part in guard[1:]:
        more = reasons(part, holds)
        if (more is None) == (guard[0] == "&"):
            return more
        found += more or ()
    return found if guard[0] == "&" else None
