"""The fixes for an incompatibility: change either library's version, remove an unused one, or edit the calling code."""

from collections.abc import Iterator, Mapping, Sequence

from envdoctor.apidrift.findings.edits import edit_fix
from envdoctor.apidrift.findings.ranges import (
    VersionRange,
    bisect_range,
    installed_position,
    older_range,
    range_without_use,
)
from envdoctor.apidrift.model import SCRIPT, Incompatibility, IncompatibilityKind
from envdoctor.apidrift.record.releases import history
from envdoctor.apidrift.record.stack import recorded_stack
from envdoctor.apidrift.walk.stack import version_of
from envdoctor.apidrift.walk.walker import follow_job
from envdoctor.facts import needed_packages
from envdoctor.libraries.layout import layout
from envdoctor.libraries.table import Trait, modules_with
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.versions import Placement, bound_at, parse_range, place

IMPORTED_IF_PRESENT = modules_with(Trait.IMPORTED_IF_PRESENT)


def job_requires(module: str, facts: Mapping[str, str]) -> bool:
    """Whether one of the job's facts cannot do without this module."""
    return any(need.required and need.package == layout().distribution_of(module) for _, need in needed_packages(facts))


def fixes_for(
    group: Sequence[Incompatibility],
    compatible: VersionRange | None,
    environment: Environment,
    facts: Mapping[str, str],
) -> tuple[Fix, ...]:
    """Returns the fixes for incompatibilities between two libraries, best first. `compatible` is the provider's."""
    first = group[0]
    provider_fixes = _provider_fixes(first, compatible)
    consumer_is_behind = _is_consumer_behind(first, compatible, environment)
    was_dropped = consumer_is_behind and first.kind.is_api_change
    if first.consumer == SCRIPT:
        if compatible and compatible.is_upgrade and (older := older_range(first, environment)):
            provider_fixes.append(older.fix())
        return (edit_fix(first, environment), *provider_fixes) if was_dropped else tuple(provider_fixes)
    consumer_fixes = _consumer_fixes(group, environment, facts, upgrade=consumer_is_behind)
    if was_dropped:  # an upgrade comes before a downgrade, since it keeps the bug fixes made since
        return (*consumer_fixes, *provider_fixes, *_removal_fixes(first, facts))
    return (*provider_fixes, *consumer_fixes, *_removal_fixes(first, facts))


def _provider_fixes(problem: Incompatibility, compatible: VersionRange | None) -> list[Fix]:
    """Returns the fix that installs the provider or changes its version, if there is one."""
    provider = layout().distribution_of(problem.provider)
    if problem.kind is IncompatibilityKind.PACKAGE:
        requirement = provider + layout().only_in.get(problem.provider, "")
        return [Fix(f"Install {requirement}", install=(requirement,))]
    if problem.kind is IncompatibilityKind.VERSION:
        requirement = provider + problem.required
        return [Fix(f"Use {requirement}", install=() if problem.provider == "python" else (requirement,))]
    return [compatible.fix()] if compatible else []


def _is_consumer_behind(problem: Incompatibility, compatible: VersionRange | None, environment: Environment) -> bool:
    """Whether it would take a newer consumer, and not an older one, to work with the provider as it is."""
    if problem.kind is IncompatibilityKind.VERSION:
        return not _is_provider_too_old(problem, environment)
    return compatible is None or not compatible.is_upgrade


def _is_provider_too_old(refusal: Incompatibility, environment: Environment) -> bool:
    """Whether the provider is below the required range. An unknown version is, if the range has no upper bound."""
    bounds = parse_range(refusal.required)
    lower_bounds = [str(bound) for bound in bounds if bound.operator in (">", ">=")]
    placement = place(version_of(refusal.provider, environment), ",".join(lower_bounds))
    if placement is Placement.UNKNOWN:
        return bool(lower_bounds) and not any(bound.operator in ("<", "<=") for bound in bounds)
    return placement is not Placement.INSIDE


def _consumer_fixes(
    group: Sequence[Incompatibility], environment: Environment, facts: Mapping[str, str], *, upgrade: bool
) -> list[Fix]:
    """Returns the fix that moves the consumer to the nearest release without these problems, if there is one."""
    first = group[0]
    name, version = layout().distribution_of(first.consumer), version_of(first.consumer, environment)

    def fails(position: int) -> bool:
        walk = follow_job(recorded_stack(environment, facts, {first.consumer: position}))
        return any(_is_same_problem(problem, group, environment) for problem in walk.incompatibilities)

    if (record := history(first.consumer)) and (installed := installed_position(record, version)) is not None:
        newest = len(record.versions) - 1
        if fails(min(max(installed, 0), newest)):
            if working := bisect_range(first.consumer, fails, environment, upgrade=upgrade):
                return [working.fix()]
            if upgrade and installed <= newest:  # the newest release fails too
                return []
    if first.use.kind != "refusal" and (working := range_without_use(first, environment, upgrade=upgrade)):
        return [working.fix()]
    # The record does not show this incompatibility, so it cannot say where it ends.
    if upgrade:
        return [Fix(f"Try a newer {name}", install=(name + bound_at(">", version),), upgrade=True)]
    upper_bound = bound_at("<", version)
    return [Fix(f"Try an older {name}", install=(name + upper_bound,))] if upper_bound else []


def _is_same_problem(other: Incompatibility, group: Sequence[Incompatibility], environment: Environment) -> bool:
    """Whether an incompatibility of another release of the consumer amounts to one of the group."""
    first = group[0]
    if (other.consumer, other.provider) != (first.consumer, first.provider):
        return False
    if any(other.need == problem.need for problem in group):
        return True
    if other.kind is first.kind is IncompatibilityKind.VERSION:
        # Bounds move between releases, so any refusal counts that is on the same side of the provider's version.
        return _is_provider_too_old(other, environment) == _is_provider_too_old(first, environment)
    return other.use.kind == first.use.kind == "refusal"


def _removal_fixes(problem: Incompatibility, facts: Mapping[str, str]) -> Iterator[Fix]:
    """Yields a fix for each library that is involved merely because it is installed."""
    involved = list(problem.route[1:])
    if problem.provider in problem.true_atoms:  # it is refused only if it is installed
        involved.append(problem.provider)
    for module in dict.fromkeys(involved):
        if module in IMPORTED_IF_PRESENT and not job_requires(module, facts):
            name = layout().distribution_of(module)
            yield Fix(f"Remove {name}, if the job does not use it", remove=(name,))
