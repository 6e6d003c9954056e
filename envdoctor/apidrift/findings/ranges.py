"""Finds the range of releases that avoids an incompatibility. Releases are counted by their position in the record."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.apidrift.guards import atoms, split_atom
from envdoctor.apidrift.model import ApiUse, Incompatibility, top_module
from envdoctor.apidrift.record.releases import History, history
from envdoctor.apidrift.record.stack import compatible_releases, deciding_libraries, recorded_stack, similar_uses
from envdoctor.apidrift.walk.stack import Stack, version_of
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.versions import parse_version, release_of


class VersionRange(NamedTuple):
    """Consecutive releases of one library."""

    module: str
    first: str | None  # None: from the oldest on record
    end: str | None  # the first release after the range; None: up to the newest on record
    is_upgrade: bool  # from the installed release, or if that is unknown, from one that fails

    @property
    def distribution(self) -> str:
        return layout().distribution_of(self.module)

    def fix(self) -> Fix:
        """Returns the fix that installs a release in this range."""
        bounds = []
        if self.first:
            bounds.append(f">={self.first}")
        if self.end:
            bounds.append(f"<{self.end}")
        if self.is_upgrade:
            summary = f"Upgrade {self.distribution} to {self.first}"
        else:
            summary = f"Downgrade {self.distribution} to a release before {self.end}"
        return Fix(summary, install=(self.distribution + ",".join(bounds),))


class DecidingReleases(NamedTuple):
    """The library whose release decides whether a use fails, and its releases with which the use works."""

    module: str
    compatible: Sequence[int]


def installed_position(record: History, version: str | None) -> int | None:
    """Returns a version's position: -1 or one past the end if it lies outside the record, and None if it is unknown."""
    if positions := record.positions(version):
        return positions[0]
    if version is None or parse_version(release_of(version)) is None:
        return None
    return len(record.versions) if record.is_newer(version) else -1


def deciding_releases(use: ApiUse, environment: Environment) -> DecidingReleases:
    """Returns the library that has to change for a use to work: its provider, or one that it inherits from."""
    provider = top_module(use.target)
    for module in deciding_libraries(provider):
        # If some release defines the keyword or member, one that merely accepts anything is no fix.
        compatible = releases_defining(use, module, environment) or compatible_releases(use, module, environment)
        if (record := history(module)) and 0 < len(compatible) < len(record.versions):
            return DecidingReleases(module, compatible)
    return DecidingReleases(provider, compatible_releases(use, provider, environment))


def releases_defining(use: ApiUse, module: str, environment: Environment) -> Sequence[int]:
    """Returns the releases that define a use's keyword or attribute by name. Empty for other kinds of use."""
    if use.kind not in ("keyword", "attribute"):
        return ()
    return compatible_releases(replace(use, ignore_kwargs=True), module, environment)


def nearest_range(module: str, compatible: Collection[int], environment: Environment) -> VersionRange | None:
    """Returns the run of compatible releases that is nearest to the installed one, or else the newest run."""
    record = history(module)
    if record is None or not compatible:
        return None
    releases, installed = record.index.releases, installed_position(record, version_of(module, environment))
    newer = [position for position in compatible if installed is not None and position > installed]
    older = [position for position in compatible if position not in newer]
    if newer and older and installed is not None and installed - max(older) < min(newer) - installed:
        newer = []
    first = last = min(newer) if newer else max(older)
    while first - 1 in compatible:
        first -= 1
    while last + 1 in compatible:
        last += 1
    end = releases[last + 1] if last + 1 < len(releases) else None
    if installed is not None and installed >= len(releases):  # it was dropped in a release newer than the record
        end = end or release_of(str(version_of(module, environment)))
    start = releases[first] if first or newer else None  # the installed release may be older than the record
    if start is None and end is None:
        return None
    return VersionRange(module, start, end, is_upgrade=bool(newer) or end is None)


def older_range(problem: Incompatibility, environment: Environment) -> VersionRange | None:
    """Returns the compatible releases before the installed one, for a name that was dropped and later brought back."""
    module, compatible = deciding_releases(problem.use, environment)
    record = history(module)
    installed = installed_position(record, version_of(module, environment)) if record else None
    if installed is None:
        return None
    return nearest_range(module, [position for position in compatible if position < installed], environment)


def bisect_range(
    module: str, fails: Callable[[int], bool], environment: Environment, *, upgrade: bool
) -> VersionRange | None:
    """Searches in one direction for the releases that do not fail. The failure is taken to come and go only once."""
    record = history(module)
    installed = installed_position(record, version_of(module, environment)) if record else None
    if record is None or installed is None:
        return None
    releases = record.index.releases
    candidates = range(installed + 1, len(releases)) if upgrade else range(installed - 1, -1, -1)
    if not candidates or fails(candidates[-1]):
        return None
    nearest = candidates[bisect_left(candidates, True, key=lambda position: not fails(position))]
    if upgrade:
        return VersionRange(module, releases[nearest], None, is_upgrade=True)
    end = releases[nearest + 1] if nearest + 1 < len(releases) else release_of(str(version_of(module, environment)))
    return VersionRange(module, None, end, is_upgrade=False)


def range_without_use(problem: Incompatibility, environment: Environment, *, upgrade: bool) -> VersionRange | None:
    """Returns the consumer's releases after the last that makes the failing use, or before the first.

    It reads the recorded uses directly, so it also serves for code that the walk does not reach.
    """
    consumer, provider = history(problem.consumer), history(problem.provider)
    if consumer is None or provider is None:
        return None
    # If the provider's version is unknown, guards are evaluated with a failing release at the end in question.
    compatible = deciding_releases(problem.use, environment).compatible
    failing = [position for position in range(len(provider.versions)) if position not in compatible]
    overrides = {}
    if failing and not version_of(problem.provider, environment):
        overrides[problem.provider] = failing[-1] if upgrade else failing[0]
    stack = recorded_stack(environment, {}, overrides)
    boundaries: list[int] = []
    for _, with_use, use in similar_uses(problem.use, problem.consumer):
        if _may_have_run(use, stack) and stack.failure(use):
            boundaries += with_use
    if not boundaries:
        return None
    start, end = min(boundaries), max(boundaries)
    releases = consumer.index.releases
    installed = installed_position(consumer, version_of(problem.consumer, environment))
    if upgrade and end < len(releases) and (installed is None or installed < end):
        return VersionRange(problem.consumer, releases[end], None, is_upgrade=True)
    if not upgrade and start > 0 and (installed is None or start <= installed):
        return VersionRange(problem.consumer, None, releases[start], is_upgrade=False)
    return None


def _may_have_run(use: ApiUse, stack: Stack) -> bool:
    """Whether no version rules the use out. Some use did run, so any optional package that it tests for was there."""
    tests_a_version = any(split_atom(atom)[1] for atom in atoms(use.guard))
    return not tests_a_version or stack.true_atoms(use) is not None
