"""Compares the requirements that the installed packages declare with what is installed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache

from packaging.markers import UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.installed.packages import InstalledCopy
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.environment import Dependency, UnmetRequirement
from envdoctor.model.versions import Placement, parse_version, place

_parse_requirement = cache(Requirement)


def unmet_requirements(
    packages: Mapping[str, InstalledCopy], stack: dict[str, set[str]], markers: dict[str, str]
) -> tuple[UnmetRequirement, ...]:
    """Returns the requirements that are not met. `stack` is what `training_stack` returns."""
    return tuple(
        dict.fromkeys(
            UnmetRequirement(name, needs, str(requirement.specifier), name in stack)
            for name, package in packages.items()
            for extra in sorted(stack.get(name, {""}))
            for requirement in _active_requirements(package, markers, extra)
            if (needs := canonicalize_name(requirement.name)) not in packages
            or not _is_satisfied(requirement, packages[needs].version)
        )
    )


def met_requirements(packages: Mapping[str, InstalledCopy], markers: dict[str, str]) -> tuple[Dependency, ...]:
    """Returns the requirements that are met, which a fix must not break."""
    stack = training_stack(packages, markers)
    return tuple(
        Dependency(name, needs, str(requirement.specifier), name in stack or name == "vllm")
        for name, package in packages.items()
        for requirement in _active_requirements(package, markers, "")
        if (needs := canonicalize_name(requirement.name)) in packages
        and _is_satisfied(requirement, packages[needs].version)
    )


def training_stack(packages: Mapping[str, InstalledCopy], markers: dict[str, str]) -> dict[str, set[str]]:
    """Returns the installed training libraries and all that they require, each with the extras asked of it."""
    stack: dict[str, set[str]] = {}
    queue = [(name, "") for name in packages_with(Trait.STACK)]
    while queue:
        name, extra = queue.pop()
        if name in packages and extra not in stack.setdefault(name, set()):
            stack[name].add(extra)
            for requirement in _active_requirements(packages[name], markers, extra):
                required = canonicalize_name(requirement.name)
                queue += [(required, required_extra) for required_extra in ("", *requirement.extras)]
    return stack


def _active_requirements(package: InstalledCopy, markers: dict[str, str], extra: str) -> Iterator[Requirement]:
    """Yields the requirements that apply on this platform with this extra, which is "" for none."""
    for text in package.requires:
        if "extra ==" in text and not (extra and _normalized(extra) in _normalized(text.partition(";")[2])):
            continue  # most lines are for other extras, and parsing is slow
        with suppress(ValueError, UndefinedEnvironmentName):  # old packages declare what no longer parses
            requirement = _parse_requirement(text)
            if not requirement.marker or requirement.marker.evaluate({**markers, "extra": extra}):
                yield requirement


def _normalized(text: str) -> str:
    return text.lower().replace("_", "-").replace(".", "-")


def _is_satisfied(requirement: Requirement, version: str) -> bool:
    if parse_version(version) is None or requirement.specifier.contains(version, prereleases=True):
        return True
    # A vendor's 2.6.0a0 stands for 2.6.0, although pip orders it earlier.
    return place(version, str(requirement.specifier)) is Placement.AT_BOUND
