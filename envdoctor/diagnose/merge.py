"""One cause, one finding."""

from collections.abc import Iterable

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.diagnose import requirements
from envdoctor.diagnose.conditions import judge
from envdoctor.diagnose.failures import as_probed
from envdoctor.diagnose.ids import BUILT_IN
from envdoctor.knowledge.rule import Rule, Rules
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, importance, worst
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult

_BETWEEN_LIBRARIES = ("name-missing", "keyword-unknown", "version-refused", "dependency-missing")
# A rule that moves the same packages as one of these says the same. A missing name is told by its symptom instead.
_RESTATE_RULES = {"version-refused", "dependency-missing", "bitsandbytes-library-missing"}


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """The findings, most important first, with those that share a cause joined."""
    merged: list[Finding] = []
    places: list[int] = []
    # What is computed is taken last, so that a rule with the same cure keeps its id.
    last = {requirements.ID: 2} | dict.fromkeys(_RESTATE_RULES, 1)
    for place, finding in sorted(enumerate(findings), key=lambda each: (last.get(each[1].id, 0), importance(each[1]))):
        twin = next((index for index, kept in enumerate(merged) if _same_cause(kept, finding)), None)
        if twin is None:
            merged.append(finding)
            places.append(place)
        elif finding.severity != "info":
            merged[twin] = _join(merged[twin], finding)
    return [
        each[1] for each in sorted(zip(places, merged, strict=True), key=lambda each: (importance(each[1]), each[0]))
    ]


def absorb(leading: list[Finding], others: Iterable[Finding]) -> list[Finding]:
    """The leading findings in their own order, each joined by the others that share its cause; then the rest."""
    merged = list(leading)
    for finding in others:
        twin = next((index for index, kept in enumerate(leading) if _same_cause(kept, finding)), None)
        if twin is None:
            merged.append(finding)
        else:
            merged[twin] = _join(merged[twin], finding)
    return merged


def _same_cause(kept: Finding, other: Finding) -> bool:
    if (kept.id, kept.title) == (other.id, other.title):
        return True
    if kept.id in _BETWEEN_LIBRARIES and other.id in _BETWEEN_LIBRARIES:
        # A probe or log shows one of the breaks between the same two libraries.
        return "confirmed" in (kept.certainty, other.certainty) and _moved(kept) == _moved(other) != set()
    rules = [each for each in (kept, other) if each.id not in BUILT_IN]
    if len(rules) == 1 and {kept.id, other.id} & _RESTATE_RULES and "info" not in (kept.severity, other.severity):
        computed = other if rules[0] is kept else kept
        return bool(_moved(computed)) and _moved(computed) <= _moved(rules[0])
    return other.id == requirements.ID and kept.severity != "info" and bool(_cures(kept) & _cures(other))


def _cures(finding: Finding) -> set[str]:
    return {canonicalize_name(Requirement(text).name) for fix in finding.fixes[:1] for text in fix.install}


def _moved(finding: Finding) -> set[str]:
    return {canonicalize_name(Requirement(text).name) for fix in finding.fixes for text in fix.install}


def _join(kept: Finding, other: Finding) -> Finding:
    return replace(
        kept,
        severity=worst(kept.severity, other.severity),
        certainty="confirmed" if other.certainty == "confirmed" else kept.certainty,
        evidence=tuple(dict.fromkeys((*kept.evidence, *other.evidence))),
        also=tuple(each for each in dict.fromkeys((*kept.also, other.id)) if each != kept.id),
    )


def settled_rules(rules: Rules, probes: list[ProbeResult], environment: Environment, job: Job) -> set[str]:
    """Rules that a probe has put to the test, on the kind of device that the job will use, and cleared."""

    def clears(probe: ProbeResult, rule: Rule) -> bool:
        return (
            probe.status == "passed"
            and (probe.device != "cpu" or environment.backend == "cpu")
            and judge(rule.when, environment, as_probed(probe, job), rule.unless).truth is True
        )

    return {
        rule_id
        for rule_id, rule in rules.items()
        if rule.settled_by_probe
        if (runs := [probe for probe in probes if probe.name == rule.probe]) and all(clears(run, rule) for run in runs)
    }
