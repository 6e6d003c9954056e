"""Which releases cure a break, as requirements."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.apidrift.guards import atoms
from envdoctor.apidrift.model import Break, Step, top
from envdoctor.apidrift.record.releases import History, history
from envdoctor.apidrift.record.stack import recorded_stack, serving, steps_like
from envdoctor.apidrift.walk.stack import Stack, split_atom, version_of
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.versions import parse_version, release_of


class Span(NamedTuple):
    """Releases of one library, without a gap."""

    module: str
    first: str | None  # None: from the oldest on record
    end: str | None  # the first that is not among them; None: up to the newest on record
    upward: bool  # from the installed release, or if that is unknown, from one that fails

    @property
    def name(self) -> str:
        return layout().distribution_of(self.module)

    def fix(self) -> Fix:
        bounds = [f">={self.first}"] * bool(self.first) + [f"<{self.end}"] * bool(self.end)
        article = "an" if self.name[0] in "aeio" else "a"
        summary = (
            f"Upgrade {self.name} to {self.first}"
            if self.upward
            else f"Go back to {article} {self.name} before {self.end}"
        )
        return Fix(summary, install=(self.name + ",".join(bounds),))


def installed_position(known: History, version: str | None) -> int | None:
    """Beyond either end for a version that is."""
    if positions := known.positions(version):
        return positions[0]
    if version is None or parse_version(release_of(version)) is None:
        return None
    return len(known.versions) if known.is_newer(version) else -1


def provider_of(step: Step, environment: Environment) -> tuple[str, Sequence[int]]:
    """The library whose release decides whether a step fails, and its releases that serve. TRL inherits keywords."""
    library = top(step.target)
    for module in ("trl", "transformers") if library == "trl" else (library,):
        # A release that takes any keyword or member at all is no cure, if some release names this one.
        naming = releases_naming(step, module, environment)
        known, served = history(module), naming or serving(step, module, environment)
        if known and 0 < len(served) < len(known.versions):
            return module, served
    return library, serving(step, library, environment)


def releases_naming(step: Step, module: str, environment: Environment) -> Sequence[int]:
    """Those that spell out the keyword or attribute that a step asks for."""
    return serving(replace(step, seen=True), module, environment) if step.kind in ("keyword", "attribute") else ()


def nearest_span(module: str, served: Collection[int], environment: Environment) -> Span | None:
    """Of the releases that serve, the run nearest to the installed one, or else the newest."""
    known = history(module)
    if known is None or not served:
        return None
    releases, at = known.index.releases, installed_position(known, version_of(module, environment))
    above = [position for position in served if at is not None and position > at]
    below = [position for position in served if position not in above]
    if above and below and at is not None and at - max(below) < min(above) - at:
        above = []
    first = last = min(above) if above else max(below)
    while first - 1 in served:
        first -= 1
    while last + 1 in served:
        last += 1
    end = releases[last + 1] if last + 1 < len(releases) else None
    if at is not None and at >= len(releases):  # it went in some release that is newer than the record
        end = end or release_of(str(version_of(module, environment)))
    upward = bool(above) or end is None
    floor = releases[first] if first or above else None  # the installed release may be older than the record
    return Span(module, floor, end, upward) if floor or end else None


def span_without(module: str, fails: Callable[[int], bool], environment: Environment, upward: bool) -> Span | None:
    """The releases in one direction that no longer make a failing demand. It is taken to come and go only once."""
    known = history(module)
    at = installed_position(known, version_of(module, environment)) if known else None
    if known is None or at is None:
        return None
    releases = known.index.releases
    way: Sequence[int] = range(at + 1, len(releases)) if upward else range(at - 1, -1, -1)
    if not way or fails(way[-1]):
        return None
    cured = way[bisect_left(way, True, key=lambda position: not fails(position))]
    if upward:
        return Span(module, releases[cured], None, True)
    end = releases[cured + 1] if cured + 1 < len(releases) else release_of(str(version_of(module, environment)))
    return Span(module, None, end, False)


def span_not_asking(found: Break, environment: Environment, upward: bool) -> Span | None:
    """From the record's steps alone: the releases after the last that asks for the thing, or before the first."""
    known, served = history(found.consumer), provider_of(found.step, environment)[1]
    provider = history(found.provider)
    if known is None or provider is None:
        return None
    # Guards are judged beside a release that lacks it, at the end where the trouble lies.
    lacking = [at for at in range(len(provider.versions)) if at not in served]
    instead = {}
    if lacking and not version_of(found.provider, environment):
        instead[found.provider] = lacking[-1] if upward else lacking[0]
    stack = recorded_stack(environment, {}, instead)
    ends = [
        end
        for _, runs, step in steps_like(found.step, found.consumer)
        if _may_run(step, stack) and stack.failure(step)
        for end in runs
    ]
    releases, at = known.index.releases, installed_position(known, version_of(found.consumer, environment))
    if ends and upward and (-1 if at is None else at) < max(ends) < len(releases):
        return Span(found.consumer, releases[max(ends)], None, True)
    if ends and not upward and 0 < min(ends) <= (len(releases) if at is None else at):
        return Span(found.consumer, None, releases[min(ends)], False)
    return None


def _may_run(step: Step, stack: Stack) -> bool:
    """It did run, so whatever optional package it asks about was there."""
    return stack.reasons(step) is not None or not any(split_atom(atom)[1] for atom in atoms(step.guard))


def span_before(found: Break, environment: Environment) -> Span | None:
    """The older releases that serve, where a thing was dropped and later brought back."""
    module, served = provider_of(found.step, environment)
    known = history(module)
    at = installed_position(known, version_of(module, environment)) if known else None
    return None if at is None else nearest_span(module, [each for each in served if each < at], environment)
