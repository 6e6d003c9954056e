"""Findings from what one library needs and another lacks."""

from collections.abc import Iterable, Iterator, Sequence

from envdoctor.apidrift.findings import messages as words
from envdoctor.apidrift.findings.fixes import BYSTANDERS, Facts, fixes_for, is_asked_for
from envdoctor.apidrift.findings.ranges import Span, nearest_span, provider_of, releases_naming
from envdoctor.apidrift.model import DOUBTS, SCRIPT, Break
from envdoctor.apidrift.record.releases import history
from envdoctor.apidrift.walk.stack import version_of
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Severity
from envdoctor.model.ids import API_LACKING, DEPENDENCY_MISSING, KEYWORD_UNKNOWN

_MORE_LISTED = 4
_GRAVEST_FIRST = ("error", "warning", "info")
_DEFINE_TRAINER_ARGUMENTS = ("accelerate", "peft", "transformers", "trl")


def api_findings(breaks: Iterable[Break], environment: Environment, facts: Facts) -> list[tuple[Finding, Break]]:
    """One for each pair of libraries and each mistake of a script, with its first break, as the job meets them."""
    groups: dict[tuple[str, ...], list[Break]] = {}
    for found in sorted(breaks, key=lambda each: _GRAVEST_FIRST.index(_severity(each))):
        if _is_credible(found, environment) and not _only_an_extra(found, facts):
            own = (found.missing,) if found.consumer == SCRIPT else ()
            groups.setdefault((found.consumer, found.provider, *own), []).append(found)
    return [
        (break_finding([each for each in group if each.condition == group[0].condition], environment, facts), group[0])
        for group in groups.values()
    ]


def _is_credible(found: Break, environment: Environment) -> bool:
    """Source can hide a name. One that some release shows and this one does not is really gone, or yet to come."""
    if words.finding_id(found) not in API_LACKING:
        return True
    module, served = provider_of(found.step, environment)
    provider, consumer = history(module), history(found.consumer)
    if provider is None or len(served) == len(provider.versions):
        return found.evident
    if not found.evident and found.step.kind == "attribute" and not releases_naming(found.step, module, environment):
        return False
    if found.consumer == SCRIPT:
        return bool(served) or (found.evident and _is_plainly_refused(found))
    is_new = consumer is None or len(consumer.positions(version_of(found.consumer, environment))) != 1
    return bool(served) or (found.evident and is_new)


def _is_plainly_refused(found: Break) -> bool:
    """A keyword for a trainer or its settings. Functions may be wrapped in something that takes more."""
    callee = found.step.target.removesuffix(".__init__")
    is_of_training = found.provider in _DEFINE_TRAINER_ARGUMENTS and callee.endswith(
        ("Arguments", "Config", "Trainer", "Accelerator")
    )
    return is_of_training and words.finding_id(found) == KEYWORD_UNKNOWN


def _only_an_extra(found: Break, facts: Facts) -> bool:
    """That 4-bit loading needs bitsandbytes is no news, and to a job that asks for it another check says so."""
    is_absent = found.provider in BYSTANDERS and words.finding_id(found) == DEPENDENCY_MISSING
    return is_absent and (bool(found.condition) or is_asked_for(found.provider, facts))


def break_finding(group: Sequence[Break], environment: Environment, facts: Facts) -> Finding:
    """Of breaks between the same two libraries. The first is the one that the job would stop at."""
    first = group[0]
    span = _provider_span(group, environment)
    severity = _severity(first)
    return Finding(
        id=words.finding_id(first),
        subjects=words.subjects(first, _provider_span(group[:1], environment), environment),
        condition=first.condition or None,
        severity=severity,
        certainty="known" if severity == "error" else "likely",
        title=words.title(first, _provider_span(group[:1], environment), environment),
        explanation=words.explanation(first),
        evidence=tuple(_evidence(group, span, environment)),
        fixes=fixes_for(group, span, environment, facts),
    )


def _evidence(group: Sequence[Break], span: Span | None, environment: Environment) -> Iterator[str]:
    first, *others = group
    if first.consumer != SCRIPT or first.step.line:
        yield f"at {words.place_of(first)}"
    if len(first.route) > 1:
        yield "reached through " + ", then ".join(map(layout().distribution_of, first.route))
    if version_of(module := span.module if span else first.provider, environment):
        yield f"{words.named(module, environment)} is installed"
    yield from [f"it also {words.what_it_does(each)}" for each in others if each.step.kind != "refusal"][:_MORE_LISTED]


def _severity(found: Break) -> Severity:
    if found.condition:
        return "warning" if found.condition in DOUBTS else "info"
    return "error"


def _provider_span(group: Sequence[Break], environment: Environment) -> Span | None:
    """Releases that serve all of the breaks, or else the first."""
    lacking = [each for each in group if words.finding_id(each) in API_LACKING]
    if lacking[:1] != [group[0]]:
        return None
    module, served = provider_of(group[0].step, environment)
    others = (provider_of(each.step, environment) for each in lacking[1:])
    common = set(served).intersection(*(theirs for name, theirs in others if name == module))
    return nearest_span(module, common or set(served), environment)
