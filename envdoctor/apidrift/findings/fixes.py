"""The ways out of a break: move either library, remove a bystander, or edit the calling code."""

from collections.abc import Iterator, Mapping, Sequence

from envdoctor.apidrift.findings import messages as words
from envdoctor.apidrift.findings.edits import edit
from envdoctor.apidrift.findings.ranges import Span, installed_position, span_before, span_not_asking, span_without
from envdoctor.apidrift.model import SCRIPT, Break
from envdoctor.apidrift.record.releases import history
from envdoctor.apidrift.record.stack import recorded_stack
from envdoctor.apidrift.walk.stack import version_of
from envdoctor.apidrift.walk.walker import follow_job
from envdoctor.facts import needed_packages
from envdoctor.libraries.layout import layout
from envdoctor.libraries.table import Trait, modules_with
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.ids import API_LACKING, DEPENDENCY_MISSING, VERSION_REFUSED
from envdoctor.model.versions import Placement, bound_at, parse_range, place

Facts = Mapping[str, str]
BYSTANDERS = modules_with(Trait.IMPORTED_IF_PRESENT)


def is_asked_for(module: str, facts: Facts) -> bool:
    return any(need.required and need.package == layout().distribution_of(module) for _, need in needed_packages(facts))


def fixes_for(group: Sequence[Break], span: Span | None, environment: Environment, facts: Facts) -> tuple[Fix, ...]:
    """Best first. `span` has the provider's releases that serve."""
    first = group[0]
    ways, consumer_is_behind = _move_provider(first, span, environment)
    is_gone = consumer_is_behind and words.finding_id(first) in API_LACKING
    if first.consumer == SCRIPT:
        if span and span.upward and (earlier := span_before(first, environment)):
            ways.append(earlier.fix())
        return (edit(first, environment), *ways) if is_gone else tuple(ways)
    other_way = _move_consumer(group, environment, facts, upward=consumer_is_behind)
    # Going forward keeps what has been mended since.
    return (*(other_way + ways if is_gone else ways + other_way), *_removals(first, facts))


def _move_provider(found: Break, span: Span | None, environment: Environment) -> tuple[list[Fix], bool]:
    """The fix, if there is one, and whether the other way out is a newer consumer and not an older."""
    kind, provider = words.finding_id(found), layout().distribution_of(found.provider)
    if kind == DEPENDENCY_MISSING:
        wanted = provider + layout().only_in.get(found.provider, "")
        return [Fix(f"Install {wanted}", install=(wanted,))], True
    if kind == VERSION_REFUSED:
        bounds = words.demanded(found)
        fix = Fix(f"Use {provider}{bounds}", install=() if found.provider == "python" else (provider + bounds,))
        return [fix], not _is_too_old(found, environment)
    return ([span.fix()], not span.upward) if span else ([], True)


def _is_too_old(refusal: Break, environment: Environment) -> bool:
    """Is the provider below the range? An unknown version is, if the range has no ceiling."""
    bounds = parse_range(words.demanded(refusal))
    floors = [str(each) for each in bounds if each.operator in (">", ">=")]
    placement = place(version_of(refusal.provider, environment), ",".join(floors))
    if placement is Placement.UNKNOWN:
        return bool(floors) and not any(each.operator in ("<", "<=") for each in bounds)
    return placement is not Placement.INSIDE


def _move_consumer(group: Sequence[Break], environment: Environment, facts: Facts, *, upward: bool) -> list[Fix]:
    """Move the library that makes the demand, to the nearest release that does not."""
    first = group[0]
    name, version = layout().distribution_of(first.consumer), version_of(first.consumer, environment)
    missing = {each.missing for each in group}

    def is_alike(other: Break) -> bool:
        """Bounds move between releases, so any refusal counts that is on the same side of the provider's version."""
        if other.missing in missing:
            return True
        if words.finding_id(other) == words.finding_id(first) == VERSION_REFUSED:
            return _is_too_old(other, environment) == _is_too_old(first, environment)
        return other.step.kind == first.step.kind == "refusal"

    def fails(position: int) -> bool:
        breaks = follow_job(recorded_stack(environment, facts, {first.consumer: position})).breaks
        pair = first.consumer, first.provider
        return any(is_alike(each) for each in breaks if (each.consumer, each.provider) == pair)

    known = history(first.consumer)
    at = installed_position(known, version) if known else None
    if known and at is not None and fails(min(max(at, 0), len(known.versions) - 1)):
        span = span_without(first.consumer, fails, environment, upward)
        if span or (upward and at < len(known.versions)):
            return [span.fix()] if span else []
    if first.step.kind != "refusal" and (span := span_not_asking(first, environment, upward)):
        return [span.fix()]
    # The record does not show this break, so it cannot say where it ends.
    bound = bound_at(">" if upward else "<", version)
    if not (bound or upward):
        return []
    return [Fix(f"Try {'a newer' if upward else 'an older'} {name}", install=(name + bound,), upgrade=upward)]


def _removals(found: Break, facts: Facts) -> Iterator[Fix]:
    for module in dict.fromkeys((*found.route[1:], *(atom for atom in found.reasons if atom == found.provider))):
        if module in BYSTANDERS and not is_asked_for(module, facts):
            name = layout().distribution_of(module)
            yield Fix(f"Remove {name}, if the job does not use it", remove=(name,))
