"""One cause, one finding."""

from collections.abc import Iterable

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.diagnose import requirements
from envdoctor.diagnose.api_words import IDS as COMPUTED_IDS
from envdoctor.diagnose.conditions import judge
from envdoctor.diagnose.failures import as_probed
from envdoctor.knowledge.rule import Rule, Rules
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, importance, worst
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """The findings, most important first, with those that share a cause joined."""
    merged: list[Finding] = []
    # Requirements go last, so that a rule which cures one keeps its id.
    for finding in sorted(findings, key=lambda each: (each.id == requirements.ID, importance(each))):
        twin = next((index for index, kept in enumerate(merged) if _same_cause(kept, finding)), None)
        if twin is None:
            merged.append(finding)
        elif finding.severity != "info":
            merged[twin] = _join(merged[twin], finding)
    return sorted(merged, key=importance)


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
    if kept.id in COMPUTED_IDS and other.id in COMPUTED_IDS:  # a probe or log shows one break of the same two libraries
        return "confirmed" in (kept.certainty, other.certainty) and _moved(kept) == _moved(other) != set()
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
