"""A finding's fixes as changes of packages that are valid, exact about torch, and permitted."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoctor.fix.installed_packages import Holdings, applies, is_name
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.versions import Placement, place
from envdoctor.torch_builds.choice import UnsafeFix
from envdoctor.torch_builds.fixes import COMPANIONS, asks_for_cuda_in_vain, with_torch_build


class Cure(Struct, frozen=True):
    """A bare name among `wanted` asks for the newest release."""

    wanted: tuple[Requirement, ...]
    removed: tuple[str, ...] = ()
    reinstall: bool = False
    index_url: str | None = None
    torch_range: str = ""  # what the fix asked of torch, before a build was chosen
    refusal: str | None = None  # why no build can be chosen

    @property
    def names(self) -> set[str]:
        return {*(each.name for each in self.wanted), *self.removed}

    def __str__(self) -> str:
        return " and ".join([*map(str, self.wanted), *(f"removing {name}" for name in self.removed)])

    def holds_in(self, packages: Mapping[str, str]) -> bool:
        """Do these versions already do all that it asks?"""
        met = all(each.specifier and is_met(each, packages.get(each.name)) for each in self.wanted)
        return met and not self.reinstall and packages.keys().isdisjoint(self.removed)


def is_met(requirement: Requirement, version: str | None) -> bool:
    if "+" in str(requirement.specifier):  # a certain build
        return version is not None and str(requirement.specifier) == f"=={version}"
    return place(version, str(requirement.specifier)) is Placement.INSIDE


def cures_of(finding: Finding, holdings: Holdings) -> Iterator[tuple[Fix, Cure]]:
    for fix in finding.fixes:
        if cure := _cure(fix, holdings):
            yield fix, cure


def _cure(fix: Fix, holdings: Holdings) -> Cure | None:
    """None for a setting, and for what is not plainly names and versions: an address is for the user to trust."""
    try:
        wanted = [Requirement(text) for text in fix.install]
    except InvalidRequirement:
        return None
    removed = tuple(map(canonicalize_name, fix.remove))
    index_is_valid = fix.index_url is None or re.fullmatch(r"(https?|file)://[\w.~:/%@+-]+", fix.index_url)
    if any(each.url or "===" in str(each) for each in wanted) or not all(map(is_name, removed)) or not index_is_valid:
        return None
    wanted = [each for each in wanted if applies(each, holdings.markers)]
    for each in wanted:
        each.name, each.marker = canonicalize_name(each.name), None
    if not (wanted or removed):
        return None
    environment = holdings.environment
    torch_range = next((str(each.specifier) for each in wanted if each.name == "torch"), "")
    newest = fix.upgrade or (not fix.reinstall and list(map(str, wanted)) == ["torch"])
    fix = replace(fix, install=tuple(map(str, wanted)), upgrade=newest)
    if asks_for_cuda_in_vain(fix, environment):
        return None
    try:
        fix = with_torch_build(fix, environment)
    except UnsafeFix as reason:
        return Cure(tuple(wanted), removed, fix.reinstall, fix.index_url, refusal=str(reason))
    return Cure(tuple(map(Requirement, fix.install)), removed, fix.reinstall, fix.index_url, torch_range)


def with_one_torch(cures: Sequence[Cure]) -> list[Cure]:
    """Where several cures each chose a torch, and one choice is within all their ranges, that one alone stands."""
    pins = {cure: str(each.specifier) for cure in cures for each in cure.wanted if each.name == "torch"}
    for chosen, pin in pins.items():
        others = [cure for cure in pins if cure != chosen]
        if all(cure.torch_range and is_met(Requirement(f"torch{cure.torch_range}"), pin[2:]) for cure in others):
            return [_without_torch(cure) if cure in others else cure for cure in cures]
    return list(cures)


def _without_torch(cure: Cure) -> Cure:
    rest = tuple(each for each in cure.wanted if each.name not in ("torch", *COMPANIONS))
    return replace(cure, wanted=rest, index_url=None)


def objection(cure: Cure, holdings: Holdings) -> str | None:
    """Why a cure may not be used."""
    installed = holdings.environment.packages
    moved = [each.name for each in cure.wanted if cure.reinstall or not is_met(each, installed.get(each.name))]
    for name in (*moved, *cure.removed):
        if name in holdings.kept:
            return f"{name} {installed.get(name, '')}".strip() + f" stays, because {holdings.kept[name]}"
    return cure.refusal
