"""Decides whether a rule is raised on the facts alone, before anything has failed, and with what severity."""

from collections.abc import Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Certainty, Severity
from envdoctor.model.job import Job
from envdoctor.model.rule import Rule, When, alternatives
from envdoctor.model.versions import Placement, place
from envdoctor.rulebook.clauses import Clause
from envdoctor.rulebook.conditions import Judgement, judge
from envdoctor.rulebook.doubts import Doubts, concerns_unused_package, find_doubts

_IN_EVERY_STACK = packages_with(Trait.BASE)
_NEWEST = "9999"
_ONE_STEP_LOWER: dict[Severity, Severity] = {"error": "warning", "warning": "info", "info": "info"}


class Forecast(NamedTuple):
    """How a rule is reported when nothing has failed yet."""

    severity: Severity
    certainty: Certainty
    evidence: list[str]
    condition: str | None = None


def forecast(rule: Rule, environment: Environment, job: Job) -> Forecast | None:
    """Returns None if the rule is not to be reported."""
    if rule.needs_symptom:
        return None
    judgement = judge(rule.when, environment, job, rule.unless)
    if judgement.truth is False:
        return None
    stated = job.without_assumptions()
    reached = judge(rule.reached or When(), environment, stated)
    if reached.truth is False:
        return None
    if rule.shipped and concerns_unused_package(rule, judgement, environment, job):
        return None
    evidence = [clause.text for clause in (*judgement.met, *reached.met)]
    if judgement.truth is None:
        if not _is_worth_mentioning(rule, judgement, job):
            return None
        return Forecast("info", "likely", list(dict.fromkeys(evidence)), judgement.unknown_text)

    # A site's rule means just what its own conditions say.
    found = find_doubts(rule, judgement, environment, job) if rule.shipped else Doubts([], [], [])
    reachability = [*_stated_doubts(rule, reached, environment, stated), *found.reachability]
    doubts = [*reachability, *found.version, *judgement.doubts, *reached.doubts, *found.other]
    severity = rule.severity
    # With no job to go by, a short paste is taken to name the packages that its author uses.
    if reachability and (job.facts or environment.packages_complete):
        severity = _ONE_STEP_LOWER[severity]
    if reachability and found.version:
        severity = "info"
    if doubts and severity == "error":
        severity = "warning"
    return Forecast(severity, "likely" if doubts else "known", list(dict.fromkeys([*evidence, *doubts])))


def _stated_doubts(rule: Rule, reached: Judgement, environment: Environment, job: Job) -> Iterator[str]:
    """Yields the reasons that the rule's `reached` and `doubtful` give for a lower severity."""
    if reached.truth is None:
        yield f"this applies only if {reached.unknown_text}"
    if rule.doubtful and (doubtful := judge(rule.doubtful, environment, job)).truth:
        yield "the job may not be affected, since " + " and ".join(clause.text for clause in doubtful.met)


def _is_worth_mentioning(rule: Rule, judgement: Judgement, job: Job) -> bool:
    """Returns whether a known fact points at this undecided rule. Without this test, hundreds would be listed."""
    if not job.facts.keys() >= set(rule.quiet_without):
        return False
    if not all(clause.kind == "job" or _newest_release_meets(clause, rule.when) for clause in judgement.unknown):
        return False
    fixed_packages = {name for fix in rule.fix for name in fix.packages_changed}
    only_job_is_unknown = all(clause.kind == "job" for clause in judgement.unknown)
    return any(
        (clause.kind == "package" and clause.subject in fixed_packages)
        or (only_job_is_unknown and clause.kind in ("hardware", "job") and not clause.doubt)
        for clause in judgement.met
    )


def _newest_release_meets(clause: Clause, when: When) -> bool:
    """Returns whether the clause is about a package that every stack has, and its newest release would meet it.

    A package that a paste leaves out may well be the newest. An old one, or an unusual machine, is too unlikely.
    """
    if clause.kind != "package" or clause.subject not in _IN_EVERY_STACK:
        return False
    for name, ranges in when.packages.items():
        is_subject = canonicalize_name(name) == clause.subject
        if is_subject and any(place(_NEWEST, bounds) is Placement.INSIDE for bounds in alternatives(ranges)):
            return True
    return any(_newest_release_meets(clause, branch) for branch in when.any)
