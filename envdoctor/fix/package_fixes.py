"""Turns a finding's fixes into package changes that are safe to give to an installer and name an exact torch build."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoctor.fix.installed_packages import InstalledPackages, is_canonical_name, marker_applies
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.versions import Placement, place
from envdoctor.torch_builds.choice import UnsafeFix
from envdoctor.torch_builds.fixes import COMPANIONS, installs_unusable_cuda_torch, with_torch_build

_INDEX_URL = re.compile(r"(https?|file)://[\w.~:/%@+-]+")


class PackageFix(Struct, frozen=True):
    """The part of a `Fix` that installs or removes packages, parsed and validated."""

    wanted: tuple[Requirement, ...]  # a bare name asks for the newest release
    removed: tuple[str, ...] = ()
    reinstall: bool = False
    index_url: str | None = None
    torch_range: str = ""  # what the fix asked of torch, before a build was chosen
    refusal: str | None = None  # why no torch build can be chosen

    @property
    def names(self) -> set[str]:
        return {*(requirement.name for requirement in self.wanted), *self.removed}

    def __str__(self) -> str:
        return " and ".join([*map(str, self.wanted), *(f"removing {name}" for name in self.removed)])

    def is_satisfied_by(self, packages: Mapping[str, str]) -> bool:
        """Whether these versions already do all that the fix asks."""
        if self.reinstall or not packages.keys().isdisjoint(self.removed):
            return False
        return all(wanted.specifier and is_met(wanted, packages.get(wanted.name)) for wanted in self.wanted)


def is_met(requirement: Requirement, version: str | None) -> bool:
    if "+" in str(requirement.specifier):  # it names one exact build
        return version is not None and str(requirement.specifier) == f"=={version}"
    return place(version, str(requirement.specifier)) is Placement.INSIDE


def package_fixes(finding: Finding, installed: InstalledPackages) -> Iterator[tuple[Fix, PackageFix]]:
    """Yields the finding's fixes that change packages, each with its parsed form."""
    for fix in finding.fixes:
        if package_fix := _parse_fix(fix, installed):
            yield fix, package_fix


def has_package_fix(finding: Finding, installed: InstalledPackages) -> bool:
    return any(package_fixes(finding, installed))


def _parse_fix(fix: Fix, installed: InstalledPackages) -> PackageFix | None:
    """Returns None if the fix changes no package here, or holds anything other than names and versions."""
    try:
        wanted = [Requirement(text) for text in fix.install]
    except InvalidRequirement:
        return None
    removed = tuple(map(canonicalize_name, fix.remove))
    if not _is_safe_for_installer(wanted, removed, fix.index_url):
        return None
    wanted = [requirement for requirement in wanted if marker_applies(requirement, installed.markers)]
    if not (wanted or removed):
        return None
    for requirement in wanted:
        requirement.name = canonicalize_name(requirement.name)
        requirement.marker = None

    install = tuple(map(str, wanted))
    wants_newest_torch = install == ("torch",) and not fix.reinstall
    fix = replace(fix, install=install, upgrade=fix.upgrade or wants_newest_torch)
    if installs_unusable_cuda_torch(fix, installed.environment):
        return None
    try:
        fix = with_torch_build(fix, installed.environment)
    except UnsafeFix as reason:
        return PackageFix(tuple(wanted), removed, fix.reinstall, fix.index_url, refusal=str(reason))
    torch_range = next((str(requirement.specifier) for requirement in wanted if requirement.name == "torch"), "")
    return PackageFix(tuple(map(Requirement, fix.install)), removed, fix.reinstall, fix.index_url, torch_range)


def _is_safe_for_installer(wanted: Sequence[Requirement], removed: Sequence[str], index_url: str | None) -> bool:
    """Whether these are only names and versions. Trusting a package's URL is the user's decision."""
    if any(requirement.url or "===" in str(requirement) for requirement in wanted):
        return False
    if index_url is not None and not _INDEX_URL.fullmatch(index_url):
        return False
    return all(map(is_canonical_name, removed))


def with_one_torch(fixes: Sequence[PackageFix]) -> list[PackageFix]:
    """If several fixes pin torch and one pin is within all their ranges, drops the other pins."""
    pins = {fix: str(wanted.specifier) for fix in fixes for wanted in fix.wanted if wanted.name == "torch"}
    for chosen, pin in pins.items():
        version = pin.removeprefix("==")
        others = [fix for fix in pins if fix != chosen]
        if all(fix.torch_range and is_met(Requirement(f"torch{fix.torch_range}"), version) for fix in others):
            return [_without_torch(fix) if fix in others else fix for fix in fixes]
    return list(fixes)


def _without_torch(fix: PackageFix) -> PackageFix:
    rest = tuple(wanted for wanted in fix.wanted if wanted.name not in ("torch", *COMPANIONS))
    return replace(fix, wanted=rest, index_url=None)


def why_forbidden(fix: PackageFix, installed: InstalledPackages) -> str | None:
    """Returns why the fix may not be used: it would change a pinned package, or no torch build suits it."""
    versions = installed.environment.packages
    moved = [wanted.name for wanted in fix.wanted if fix.reinstall or not is_met(wanted, versions.get(wanted.name))]
    for name in (*moved, *fix.removed):
        if name in installed.pinned:
            return installed.describe_held(name)
    return fix.refusal
