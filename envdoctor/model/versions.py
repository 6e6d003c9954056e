"""Compares the version strings found in the wild: local tags, nightlies, vendor builds, drivers."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cache
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version


class Placement(Enum):
    """Where a version lies relative to a range."""

    INSIDE = "inside"
    OUTSIDE = "outside"
    AT_BOUND = "at a bound"  # a pre-release of the release where the range starts or ends, or a series across it
    UNKNOWN = "unknown"


def parse_version(text: str | None) -> Version | None:
    try:
        return Version(text or "")
    except ValueError:  # InvalidVersion, or a number too long for int()
        return None


@cache
def parse_range(text: str) -> SpecifierSet:
    """A PEP 440 range, or `*` for any version. Raises InvalidSpecifier."""
    return SpecifierSet("" if text.strip() == "*" else text, prereleases=True)


def place(text: str | None, bounds: str) -> Placement:
    """Where a version lies against a range.

    PEP 440 puts 4.31.0.dev0 in neither `<4.31` nor `>=4.31`. Such a build was cut somewhere between
    two releases, so it is placed by both neighbours, and is AT_BOUND where they disagree.
    A series such as `0.4.*` is on one side only if every release in it is.
    """
    specifiers = parse_range(bounds)
    if text is not None and not specifiers:
        return Placement.INSIDE
    if series := series_of(text):
        sides = {specifiers.contains(_dotted(release)) for release in _boundary_releases(series, specifiers)}
        return Placement.AT_BOUND if len(sides) > 1 else Placement.INSIDE if True in sides else Placement.OUTSIDE
    version = parse_version(text)
    if version is None:
        return Placement.UNKNOWN
    # A post-release counts as its release, unless the range itself tells post-releases apart.
    exact = ".post" in bounds and not version.is_prerelease
    inside = specifiers.contains(version.public if exact else version.base_version)
    if version.is_prerelease and not version.is_postrelease and inside != specifiers.contains(_just_before(version)):
        return Placement.AT_BOUND
    return Placement.INSIDE if inside else Placement.OUTSIDE


def series_of(text: str | None) -> tuple[int, ...] | None:
    """The numbers of a version that is known only as a series: `0.4.*` is (0, 4)."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})*)\.\*(?:\+.*)?", text or "")
    return numbers(match[1]) if match else None


def release_of(version: str) -> str:
    """The version without its local tag or the mark of a series: `2.3.1+cu121` is 2.3.1, and `0.4.*` is 0.4."""
    return version.partition("+")[0].removesuffix(".*")


def bound_at(sign: Literal["<", "==", ">"], version: str | None) -> str:
    """The range below, at or above an installed version; empty where that is unknown."""
    if version is None or (parsed := parse_version(release_of(version))) is None:
        return ""
    series = series_of(version)
    if series and sign == ">":
        return ">=" + _dotted((*series[:-1], series[-1] + 1))
    return f"=={parsed}.*" if series and sign == "==" else f"{sign}{parsed}"


def could_be_same(one: str, other: str) -> bool:
    """Whether both could name one installed version. A series, or a missing local tag, is only less precise."""
    (first, _, first_tag), (second, _, second_tag) = one.partition("+"), other.partition("+")
    if first_tag and second_tag and first_tag != second_tag:
        return False
    if lengths := [len(series) for series in (series_of(first), series_of(second)) if series]:
        shared = min(lengths)
        return (*numbers(first), 0, 0)[:shared] == (*numbers(second), 0, 0)[:shared]
    return first == second or (parse_version(first) or first) == (parse_version(second) or second)


def _boundary_releases(series: tuple[int, ...], specifiers: SpecifierSet) -> Iterator[tuple[int, ...]]:
    """The ends of a series, and the releases at and after each bound within it."""
    yield from (series, (*series, 10**9))
    for specifier in specifiers:
        bound = numbers(re.split("[a-z+]", specifier.version)[0])
        if bound[: len(series)] == series and len(bound) > len(series):
            yield from (bound, (*bound[:-1], bound[-1] + 1))


def _dotted(release: Iterable[int]) -> str:
    return ".".join(map(str, release))


def _just_before(version: Version) -> Version:
    parts = list(version.release)
    while len(parts) > 1 and parts[-1] == 0:
        parts.pop()
    if parts == [0]:
        return version
    return Version(_dotted([*parts[:-1], parts[-1] - 1, 10**9]))


def numbers(text: str) -> tuple[int, ...]:
    """The numbers of a driver, CUDA or capability version: `535.104.05` is (535, 104, 5)."""
    return tuple(int(part) for part in re.findall(r"\d{1,9}", text))
