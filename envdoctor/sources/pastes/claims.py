"""What the lines of a paste claim, and which claim stands where they differ."""

from enum import IntEnum
from typing import Any, NamedTuple

from envdoctor.model.environment import Gpu
from envdoctor.model.versions import could_be_same
from envdoctor.sources.pastes.names import NOT_INSTALLED, UNKNOWN_VERSION, version_of

_MOST_VALUES = 8  # kept for one fact; more would settle nothing
_MOST_GPU_LISTS = 64


class Trust(IntEnum):
    ASIDE = 0  # said of a setup that works, so of another one if anything else is said
    TYPED = 1
    LISTED = 2  # in a package manager's records
    IMPORTED = 3  # printed by a program that loaded it


class Settled(NamedTuple):
    value: str | None
    rivals: tuple[str, ...]  # every value given, if they disagree


class Claims:
    def __init__(self) -> None:
        self.packages: dict[str, dict[str, Trust]] = {}
        self.facts: dict[str, dict[str, Trust]] = {}
        self.gpu_lists: list[tuple[Trust, list[Gpu]]] = []
        self.details: dict[str, Any] = {}  # of these, the first that is given stands
        self.listed: set[str] = set()  # the names in listings that may be whole
        self.ceiling: Trust | None = Trust.IMPORTED  # None under a heading such as "I also tried:"
        self.others_speak = False  # after "I can't reproduce this", what is stated no longer outweighs the first post

    def package(self, name: str, typed: str, trust: Trust) -> None:
        version = typed if typed == NOT_INSTALLED else version_of(name, typed)
        if name != "python":
            self._add(self.packages, name, version, trust)
        elif version[0].isdigit():
            self.fact("python", version, trust)

    def fact(self, key: str, value: str, trust: Trust = Trust.IMPORTED) -> None:
        self._add(self.facts, key, value, trust)

    def detail(self, key: str, value: object) -> None:
        if self.ceiling is not None and value:
            self.details.setdefault(key, value)

    def gpus(self, gpus: list[Gpu], trust: Trust) -> list[Gpu]:
        """Starts one account of the machine's GPUs, which the caller may go on filling."""
        if self.ceiling is not None and len(self.gpu_lists) < _MOST_GPU_LISTS:
            self.gpu_lists.append((min(trust, self.ceiling), gpus))
        return gpus

    def in_listing(self, name: str) -> None:
        if self.ceiling is not None:
            self.listed.add(name)

    def uninstalled(self, name: str, typed: str) -> None:
        values = self.packages.get(name, {})
        for value in [value for value in values if could_be_same(value, version_of(name, typed))]:
            del values[value]

    def _add(self, table: dict[str, dict[str, Trust]], key: str, value: str, trust: Trust) -> None:
        if self.ceiling is not None and len(values := table.setdefault(key, {})) < _MOST_VALUES:
            trust = Trust.ASIDE if self.others_speak else trust
            values[value] = max(min(trust, self.ceiling), values.get(value, Trust.ASIDE))


def settle(values: dict[str, Trust], *, by_prefix: bool = False) -> Settled:
    """The most trusted value, in its fullest spelling. Equally trusted values that disagree leave it unknown."""

    def agree(one: str, other: str) -> bool:
        return could_be_same(f"{one}.*", f"{other}.*") if by_prefix and one[0].isdigit() else could_be_same(one, other)

    if len(values) < 2:
        return Settled(next(iter(values), None), ())
    known = {value: trust for value, trust in values.items() if value != UNKNOWN_VERSION}
    best = max(known.values())
    known = {value: trust for value, trust in known.items() if trust > Trust.ASIDE or trust == best}
    fullest_first = sorted(known, key=lambda value: ("*" in value, -len(value)))
    distinct: list[str] = []
    for value in fullest_first:
        if not any(agree(value, other) for other in distinct):
            distinct.append(value)
    backed = [value for value in distinct if all(agree(value, top) for top in known if known[top] == best)]
    rivals = tuple(value for value in known if value in distinct) if len(distinct) > 1 else ()
    return Settled(backed[0] if len(backed) == 1 else UNKNOWN_VERSION, rivals)
