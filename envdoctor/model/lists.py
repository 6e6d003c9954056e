"""Groups items, and names several of them in a sentence."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Member = TypeVar("Member")


def grouped(members: Iterable[tuple[Key, Member]]) -> dict[Key, list[Member]]:
    """The members by their key, in the order of first appearance."""
    groups: dict[Key, list[Member]] = {}
    for key, member in members:
        groups.setdefault(key, []).append(member)
    return groups


def some_of(names: Sequence[str], most: int = 6) -> str:
    if len(names) <= most:
        return " ".join(names) if len(names) < 2 else f"{', '.join(names[:-1])} and {names[-1]}"
    return f"{', '.join(names[:3])} and {len(names) - 3} more"
