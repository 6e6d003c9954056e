"""Which declared requirements the installed packages do not meet."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache

from packaging.markers import UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.installed.packages import Installed
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.environment import Dependency, UnmetRequirement
from envdoctor.model.versions import Placement, parse_version, place

_parse = cache(Requirement)


def unmet_requirements(
    packages: Mapping[str, Installed], stack: dict[str, set[str]], markers: dict[str, str]
) -> tuple[UnmetRequirement, ...]:
    return tuple(
        dict.fromkeys(
            UnmetRequirement(name, needs, str(requirement.specifier), name in stack)
            for name, package in packages.items()
            for extra in sorted(stack.get(name, {""}))
            for requirement in _requirements(package, markers, extra)
            if (needs := canonicalize_name(requirement.name)) not in packages
            or not _admits(requirement, packages[needs].version)
        )
    )


def met_requirements(packages: Mapping[str, Installed], markers: dict[str, str]) -> tuple[Dependency, ...]:
    """What the installed packages require and have, which a fix must not take away."""
    stack = training_stack(packages, markers)
    return tuple(
        Dependency(name, needs, str(requirement.specifier), name in stack or name == "vllm")
        for name, package in packages.items()
        for requirement in _requirements(package, markers, "")
        if (needs := canonicalize_name(requirement.name)) in packages and _admits(requirement, packages[needs].version)
    )


def training_stack(packages: Mapping[str, Installed], markers: dict[str, str]) -> dict[str, set[str]]:
    """The training libraries and all that they require, each with the extras asked of it."""
    stack: dict[str, set[str]] = {}
    queue = [(name, "") for name in packages_with(Trait.STACK)]
    while queue:
        name, extra = queue.pop()
        if name in packages and extra not in stack.setdefault(name, set()):
            stack[name].add(extra)
            for requirement in _requirements(packages[name], markers, extra):
                queue += [(canonicalize_name(requirement.name), each) for each in ("", *requirement.extras)]
    return stack


def _requirements(package: Installed, markers: dict[str, str], extra: str) -> Iterator[Requirement]:
    for text in package.requires:
        if "extra ==" in text and not (extra and _plain(extra) in _plain(text.partition(";")[2])):
            continue  # most lines, and slow to parse
        with suppress(ValueError, UndefinedEnvironmentName):  # old packages declare what no longer parses
            requirement = _parse(text)
            if not requirement.marker or requirement.marker.evaluate({**markers, "extra": extra}):
                yield requirement


def _plain(text: str) -> str:
    return text.lower().replace("_", "-").replace(".", "-")


def _admits(requirement: Requirement, version: str) -> bool:
    if parse_version(version) is None or requirement.specifier.contains(version, prereleases=True):
        return True
    # A vendor's 2.6.0a0 stands for 2.6.0, though pip would not have it so.
    return place(version, str(requirement.specifier)) is Placement.AT_BOUND
