"""From cures to exact versions: the nearest releases that meet every declared requirement, moving the least else."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envdoctor.fix.candidates import Cure, is_met, with_one_torch
from envdoctor.fix.index import Index
from envdoctor.fix.installed_packages import Holdings, goes_with_torch
from envdoctor.fix.uv import OUT_OF_TIME, Uv, UvFailed
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.versions import parse_version

_MOST_PASSES = 6
_NO_ANSWER = re.compile("Failed to (fetch|read)|Request failed|network was disabled|No space left|quota exceeded")


class Collision(Exception):
    """No versions meet all the constraints."""


class NotOnOffer(Collision):
    """No index in reach has a package at all."""


class Unreachable(Exception):
    """The user's own index gives no answer, or uv cannot ask it."""


class Solution(NamedTuple):
    changes: dict[str, str | None]  # None removes; the installed version reinstalls
    asked_by: dict[str, tuple[str, ...]]


class Resolver:
    def __init__(self, holdings: Holdings, uv: Uv) -> None:
        self._holdings, self._index = holdings, Index(holdings, uv)

    def solve(self, cures: Sequence[Cure]) -> Solution:
        installed = self._holdings.environment.packages
        cures = with_one_torch(cures)
        wanted, removed = merged(cures), {name for cure in cures for name in cure.removed}
        if both := removed & wanted.keys():
            raise Collision(f"{min(both)} is to be both installed and removed")
        if len(indexes := {cure.index_url for cure in cures if cure.index_url}) > 1:
            raise Collision(f"builds from different indexes are asked for: {', '.join(sorted(indexes))}")
        again = {each.name for cure in cures if cure.reinstall for each in cure.wanted}
        moving = {
            name
            for name, each in wanted.items()
            if not (each.specifier and is_met(each, installed.get(name))) and name not in self._holdings.kept
            if not (name in again and name in installed and is_met(each, installed[name]))
        }
        solution = self._loosening(wanted, moving, removed, min(indexes, default=None)) if moving else Solution({}, {})
        changes: dict[str, str | None] = {
            name: _pin(wanted[name]) or installed[name] for name in again if self._holdings.version(name)
        }
        changes |= solution.changes
        for name in removed:
            askers = [*solution.asked_by.get(name, ()), *self._deprived({name: None}, {*changes, *removed})]
            if askers:
                raise Collision(f"{askers[0]} requires {name}")
        gone = {name: None for name in removed if name in installed}
        return Solution({**changes, **gone}, solution.asked_by)

    def _loosening(
        self, wanted: dict[str, Requirement], moving: set[str], removed: set[str], index: str | None
    ) -> Solution:
        """First with the other training libraries held, then without; what no index installed goes last."""
        holdings = self._holdings
        present = holdings.packages.keys() - moving - removed
        fixed = {name for name in present if name in holdings.kept or holdings.version(name) is None}
        fixed |= {name for name in present if goes_with_torch(name) and "torch" not in moving}
        fixed |= {"torch"} & present
        special = present & holdings.environment.origins.keys()
        libraries = present & set(packages_with(Trait.STACK))
        problem = ""
        for held in dict.fromkeys(map(frozenset, (fixed | special | libraries, fixed | special, fixed))):
            try:
                return self._nearest(wanted, moving, held, removed, index)
            except UvFailed as error:
                problem = str(error)
                if problem == OUT_OF_TIME or not (problem.startswith("No solution found") or self._index.answers):
                    raise Unreachable(problem) from None
                if _NO_ANSWER.search(problem):
                    raise (NotOnOffer if index else Unreachable)(problem) from None
        for name in sorted(moving):
            if self._index.lacks(name, index):
                raise NotOnOffer(f"no index or wheelhouse in reach has {name}")
        raise Collision(self._index.in_plain_words(problem, fixed))

    def _nearest(
        self,
        wanted: dict[str, Requirement],
        moving: set[str],
        held: frozenset[str],
        removed: set[str],
        index: str | None,
    ) -> Solution:
        """uv takes the lowest release of a direct requirement and the highest of any other, so upgrades are direct."""
        holdings = self._holdings
        rising = {name: line for name in sorted(moving) if (line := self._as_upgrade(wanted[name]))}
        others = [str(wanted[name]) for name in sorted(moving - rising.keys())]
        limits = [f"{name}{each.specifier}" for name, each in wanted.items() if name not in held]
        limits += [f"{name}>={holdings.version(name)}" for name in moving if self._is_refresh(wanted[name])]
        for _ in range(_MOST_PASSES):
            versions, asked_by = self._index.compile(list(rising.values()), others, limits, held, moving, index)
            changes: dict[str, str | None] = {
                name: str(version)
                for name, version in versions.items()
                if name not in held and version != holdings.version(name)
                if name in moving or name in holdings.packages or holdings.environment.lacks(name)
            }
            dragged_up = {
                name: f"{name}>={before.public}"
                for name in changes.keys() - moving - rising.keys()
                if (before := holdings.version(name)) and versions[name] > before
            }
            deprived = list(self._deprived(changes, {*versions, *removed, *held}))
            if not (dragged_up or deprived):
                return Solution(changes, asked_by)
            others += deprived
            if not deprived:  # what is settled must not give way to the lowest release of what it drags along
                limits += [f"{name}=={versions[name]}" for name in {*moving, *rising} & versions.keys()]
                rising |= dragged_up
        raise UvFailed("No solution found that settles: each change asks for further ones")

    def _is_refresh(self, wanted: Requirement) -> bool:
        version = self._holdings.version(wanted.name)
        return not wanted.specifier and version is not None and not version.local

    def _as_upgrade(self, wanted: Requirement) -> str | None:
        before = self._holdings.version(wanted.name)
        if before is None:
            has_floor = any(each.operator in (">", ">=") for each in wanted.specifier)
            return str(wanted) if has_floor and not self._holdings.environment.lacks(wanted.name) else None
        ceilings = [each for each in wanted.specifier if each.operator not in (">", ">=", "!=")]
        bounds = [parse_version(each.version.removesuffix(".*")) for each in ceilings]
        if not wanted.specifier or any(bound is None or bound <= before for bound in bounds):
            return None
        return f"{wanted},>={before.public}"

    def _deprived(self, changes: dict[str, str | None], settled: Collection[str]) -> Iterator[str]:
        """The other packages that would lose something which they require."""
        for name in self._holdings.packages:
            needs = [] if name in settled else [n for n in self._holdings.met_needs(name) if n.name in changes]
            if any(not (after := changes[n.name]) or not n.specifier.contains(after, prereleases=True) for n in needs):
                yield name


def _pin(requirement: Requirement) -> str | None:
    """The one version that a requirement allows. An index may spell it without the installed build's local tag."""
    pins = [each.version for each in requirement.specifier if each.operator == "==" and "*" not in each.version]
    return pins[0] if len(pins) == 1 else None


def merged(cures: Sequence[Cure]) -> dict[str, Requirement]:
    """One requirement for each package."""
    wanted: dict[str, Requirement] = {}
    for each in (each for cure in cures for each in cure.wanted):
        total = wanted.setdefault(each.name, Requirement(each.name))
        total.specifier = SpecifierSet(str(total.specifier & each.specifier))
        total.extras |= each.extras
    return wanted
