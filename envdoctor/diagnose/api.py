"""Findings from what one library needs and another lacks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from envdoctor.diagnose import api_words as words
from envdoctor.diagnose.api_edits import edit_for
from envdoctor.diagnose.api_ranges import (
    Span,
    installed_position,
    nearest_span,
    provider_of,
    span_before,
    span_not_asking,
    span_without,
)
from envdoctor.knowledge.api.catalogue import history
from envdoctor.knowledge.api.layout import layout
from envdoctor.knowledge.api.recorded import recorded_stack
from envdoctor.knowledge.api.stack import version_of
from envdoctor.knowledge.api.walk import follow_job
from envdoctor.model.api import IF_LINE_RUNS, SCRIPT, Break
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix, Severity

Facts = Mapping[str, str]
_MORE_LISTED = 4
# These are imported by others merely because they are installed.
_BYSTANDERS = ("bitsandbytes", "deepspeed", "diffusers", "kernels", "liger_kernel", "torchao")
_NEEDED_FOR = {"bitsandbytes": ("4bit", "8bit"), "deepspeed": ("deepspeed",)}


def api_findings(breaks: Iterable[Break], environment: Environment, facts: Facts) -> list[tuple[Finding, Break]]:
    """One for each pair of libraries and each mistake of a script, with its first break, as the job meets them."""
    groups: dict[tuple[str, ...], list[Break]] = {}
    for found in breaks:
        if _is_credible(found, environment) and not _only_an_extra(found, facts):
            own = (found.missing,) if found.consumer == SCRIPT else ()
            groups.setdefault((found.consumer, found.provider, *own), []).append(found)
    return [
        (finding_of([each for each in group if each.condition == group[0].condition], environment, facts), group[0])
        for group in groups.values()
    ]


def _is_credible(found: Break, environment: Environment) -> bool:
    """Source can hide a name. One that some release shows and this one does not is really gone, or yet to come."""
    if words.finding_id(found) in (words.VERSION_REFUSED, words.DEPENDENCY_MISSING):
        return True
    module, served = provider_of(found.step, environment)
    provider, consumer = history(module), history(found.consumer)
    if provider is None or len(served) == len(provider.versions):
        return found.evident
    is_new = consumer is None or len(consumer.positions(version_of(found.consumer, environment))) != 1
    return bool(served) or (found.evident and is_new and found.consumer != SCRIPT)


def _only_an_extra(found: Break, facts: Facts) -> bool:
    """That 4-bit loading needs bitsandbytes is no news, and to a job that asks for it another check says so."""
    is_absent = found.provider in _BYSTANDERS and words.finding_id(found) == words.DEPENDENCY_MISSING
    return is_absent and (bool(found.condition) or _is_asked_for(found.provider, facts))


def _is_asked_for(module: str, facts: Facts) -> bool:
    return not set(facts.values()).isdisjoint(_NEEDED_FOR.get(module, ()))


def finding_of(group: Sequence[Break], environment: Environment, facts: Facts) -> Finding:
    first, kind = group[0], words.finding_id(group[0])
    span = _provider_span(group, environment)
    evidence = [f"if {first.condition}"] * bool(first.condition) + [f"at {words.place_of(first)}"] * (
        first.consumer != SCRIPT or bool(first.step.line)
    )
    if len(first.route) > 1:
        evidence.append("reached through " + ", then ".join(map(layout().distribution_of, first.route)))
    if version_of(module := span.module if span else first.provider, environment):
        evidence.append(f"{words.named(module, environment)} is installed")
    evidence += [f"it also {words.what_it_does(each)}" for each in group[1:] if each.step.kind != "refusal"][
        :_MORE_LISTED
    ]
    severity = _severity(first, facts)
    return Finding(
        id=kind,
        severity=severity,
        certainty="known" if severity == "error" else "likely",
        title=words.title(first, _provider_span(group[:1], environment), environment),
        explanation=words.explanation(first),
        evidence=tuple(evidence),
        fixes=tuple(_fixes(group, span, environment, facts)),
    )


def _severity(found: Break, facts: Facts) -> Severity:
    if found.condition:
        return "warning" if found.condition == IF_LINE_RUNS else "info"
    patched = facts.get("framework") == "unsloth" and ":" in found.node and found.consumer != SCRIPT
    return "warning" if patched else "error"  # unsloth rewrites the others' functions


def _provider_span(group: Sequence[Break], environment: Environment) -> Span | None:
    """Releases that serve all of the breaks, or else the first."""
    lacking = [each for each in group if words.finding_id(each) in (words.NAME_MISSING, words.KEYWORD_UNKNOWN)]
    if lacking[:1] != [group[0]]:
        return None
    module, served = provider_of(group[0].step, environment)
    others = (provider_of(each.step, environment) for each in lacking[1:])
    common = set(served).intersection(*(theirs for name, theirs in others if name == module))
    return nearest_span(module, common or set(served), environment)


def _fixes(group: Sequence[Break], span: Span | None, environment: Environment, facts: Facts) -> Iterator[Fix]:
    first, kind = group[0], words.finding_id(group[0])
    provider = layout().distribution_of(first.provider)
    if kind == words.DEPENDENCY_MISSING:
        wanted = provider + layout().only_in.get(first.provider, "")
        ways, upward = [Fix(f"Install {wanted}", install=(wanted,))], True
    elif kind == words.VERSION_REFUSED:
        wanted = provider + words.demanded(first)
        ways = [Fix(f"Use {wanted}", install=(wanted,) * (first.provider != "python"))]
        upward = not words.demanded(first).startswith(">")
    else:
        ways, upward = [span.fix()] if span else [], not (span and span.upward)
    if first.consumer == SCRIPT:
        ways += [earlier.fix() for earlier in [span and span.upward and span_before(first, environment)] if earlier]
        is_gone = upward and kind in (words.NAME_MISSING, words.KEYWORD_UNKNOWN)
        yield from [edit_for(first, environment), *ways] if is_gone else ways
        return
    other_way = _other_way(group, environment, facts, upward)
    # Going forward keeps what has been mended since.
    yield from (
        [*other_way, *ways] if upward and kind in (words.NAME_MISSING, words.KEYWORD_UNKNOWN) else [*ways, *other_way]
    )
    for module in dict.fromkeys((*first.route[1:], *(atom for atom in first.reasons if atom == first.provider))):
        if module in _BYSTANDERS and not _is_asked_for(module, facts):
            name = layout().distribution_of(module)
            yield Fix(f"Remove {name}, if the job does not use it", remove=(name,))


def _other_way(group: Sequence[Break], environment: Environment, facts: Facts, upward: bool) -> list[Fix]:
    """Move the library that makes the demand, to the nearest release that does not."""
    first = group[0]
    name, version = layout().distribution_of(first.consumer), version_of(first.consumer, environment)
    missing = {each.missing for each in group}

    def fails(position: int) -> bool:
        breaks = follow_job(recorded_stack(environment, facts, {first.consumer: position})).breaks
        ours = (each for each in breaks if (each.consumer, each.provider) == (first.consumer, first.provider))
        return any(each.missing in missing or each.step.kind == first.step.kind == "refusal" for each in ours)

    known = history(first.consumer)
    at = installed_position(known, version) if known else None
    if known and at is not None and fails(min(max(at, 0), len(known.versions) - 1)):
        span = span_without(first.consumer, fails, environment, upward)
        if span or (upward and at < len(known.versions)):
            return [span.fix()] if span else []
    if first.step.kind != "refusal" and (span := span_not_asking(first, environment, upward)):
        return [span.fix()]
    # The record does not show this break, so it cannot say where it ends.
    bound = words.beyond(">" if upward else "<", version)
    if not (bound or upward):
        return []
    return [Fix(f"Try {'a newer' if upward else 'an older'} {name}", install=(name + bound,))]
