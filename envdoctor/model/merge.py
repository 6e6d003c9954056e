"""One cause, one finding."""

from collections.abc import Iterable

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from envdoctor.model.finding import Finding, Fix, importance, severity_rank, worst
from envdoctor.model.ids import (
    BETWEEN_LIBRARIES,
    BITSANDBYTES_LIBRARY_MISSING,
    DEPENDENCY_MISSING,
    UNMET_REQUIREMENT,
    VERSION_REFUSED,
)

# A rule that moves the same packages as one of these says the same. A missing name is told by its symptom instead.
_RESTATE_RULES = {VERSION_REFUSED, DEPENDENCY_MISSING, BITSANDBYTES_LIBRARY_MISSING}
# What is computed is taken last, so that a rule with the same cure keeps its id.
_TURN = dict.fromkeys(_RESTATE_RULES, 1) | {UNMET_REQUIREMENT: 2}


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """The findings, most important first, with those that share a cause joined."""
    merged: dict[int, Finding] = {}  # by place among those given, which breaks a tie
    for place, finding in sorted(enumerate(findings), key=lambda each: (_TURN.get(each[1].id, 0), importance(each[1]))):
        twin = _twin(finding, merged.items())
        if twin is None:
            merged[place] = finding
        elif finding.severity != "info":
            merged[twin] = _join(merged[twin], finding)
    return sorted((merged[place] for place in sorted(merged)), key=importance)


def absorb(leading: list[Finding], others: Iterable[Finding]) -> list[Finding]:
    """The leading findings in their own order, each joined by the others that share its cause; then the rest."""
    merged = list(leading)
    for finding in others:
        twin = _twin(finding, enumerate(leading))
        if twin is None:
            merged.append(finding)
        else:
            merged[twin] = _join(merged[twin], finding)
    return merged


def _twin(finding: Finding, candidates: Iterable[tuple[int, Finding]]) -> int | None:
    return next((place for place, kept in candidates if _same_cause(kept, finding)), None)


def _same_cause(kept: Finding, other: Finding) -> bool:
    if kept.identity == other.identity:
        return True
    if kept.id in BETWEEN_LIBRARIES and other.id in BETWEEN_LIBRARIES:
        # A probe or log shows one of the breaks between the same two libraries.
        return "confirmed" in (kept.certainty, other.certainty) and _moved(kept) == _moved(other) != set()
    rules = [each for each in (kept, other) if each.from_rule]
    if len(rules) == 1 and {kept.id, other.id} & _RESTATE_RULES and "info" not in (kept.severity, other.severity):
        computed = other if rules[0] is kept else kept
        return bool(_moved(computed)) and _moved(computed) <= _moved(rules[0])
    return other.id == UNMET_REQUIREMENT and kept.severity != "info" and bool(_moved_first(kept) & _moved_first(other))


def _moved_first(finding: Finding) -> set[str]:
    return {name for fix in finding.fixes[:1] for name in fix.packages_installed}


def _moved(finding: Finding) -> set[str]:
    return {name for fix in finding.fixes for name in fix.packages_installed}


def satisfying_both(fix: Fix, others: Iterable[Fix]) -> Fix:
    """Where another cure for the same cause takes the same package further the same way, go as far as that."""
    for other in others:
        if not (
            _only_installs_one(fix) and _only_installs_one(other) and fix.packages_changed == other.packages_changed
        ):
            continue
        ours, theirs = Requirement(fix.install[0]), Requirement(other.install[0])
        bounds, more = ({each.operator: each.version for each in wanted.specifier} for wanted in (ours, theirs))
        if len(bounds) < len(ours.specifier) or not bounds.keys() <= {">=", "<"}:
            continue
        sign = "<" if "<" in bounds and "<" in more else ">="
        if sign in bounds and sign in more and more.keys() <= {">=", "<"} and _lies_between(more[sign], bounds):
            spelled = ",".join(each + version for each, version in (bounds | {sign: more[sign]}).items())
            fix = replace(other, install=(ours.name + spelled,))
    return fix


def _only_installs_one(fix: Fix) -> bool:
    return len(fix.install) == 1 and fix == Fix(fix.summary, install=fix.install)


def _lies_between(version: str, bounds: dict[str, str]) -> bool:
    is_above = ">=" not in bounds or Version(version) > Version(bounds[">="])
    return is_above and ("<" not in bounds or Version(version) < Version(bounds["<"]))


def _join(kept: Finding, other: Finding) -> Finding:
    strongest = min(kept, other, key=lambda finding: (severity_rank(finding.severity), finding.condition is not None))
    return replace(
        kept,
        severity=worst(kept.severity, other.severity),
        certainty="confirmed" if other.certainty == "confirmed" else kept.certainty,
        evidence=tuple(dict.fromkeys((*kept.evidence, *other.evidence))),
        fixes=tuple(satisfying_both(fix, other.fixes) for fix in kept.fixes),
        also=tuple(each for each in dict.fromkeys((*kept.also, other.id, *other.also)) if each != kept.id),
        condition=strongest.condition,
        probes=tuple(dict.fromkeys((*kept.probes, *other.probes))),
    )
