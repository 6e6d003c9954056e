"""Decides whether a rule is raised on the facts alone, before anything has failed, and with what severity."""

from collections.abc import Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Certainty, Severity
from envdoctor.model.job import Job
from envdoctor.model.rule import Rule, When
from envdoctor.model.versions import Placement, place
from envdoctor.rulebook.clauses import Clause
from envdoctor.rulebook.conditions import Judgement, judge
from envdoctor.rulebook.doubts import Doubts, concerns_unused_package, doubts_about
from envdoctor.rulebook.validation import alternatives

_IN_EVERY_STACK = packages_with(Trait.BASE)
_NEWEST = "9999"
_ONE_STEP_LOWER: dict[Severity, Severity] = {"error": "warning", "warning": "info", "info": "info"}


class Forecast(NamedTuple):
    severity: Severity
    certainty: Certainty
    evidence: list[str]
    condition: str | None = None


def forecast(rule: Rule, environment: Environment, job: Job) -> Forecast | None:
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
        if not _worth_a_mention(rule, judgement, job):
            return None
        return Forecast("info", "likely", list(dict.fromkeys(evidence)), judgement.open_text)

    # A site's rule means just what its own conditions say.
    found = doubts_about(rule, judgement, environment, job) if rule.shipped else Doubts([], [], [])
    of_use = [*_may_be_spared(rule, reached, environment, stated), *found.of_use]
    doubts = [*of_use, *found.of_version, *judgement.doubts, *reached.doubts, *found.others]
    severity = rule.severity
    # With no job to go by, a short paste is taken to name the packages that its author uses.
    if of_use and (job.facts or environment.packages_complete):
        severity = _ONE_STEP_LOWER[severity]
    if of_use and found.of_version:
        severity = "info"
    if doubts and severity == "error":
        severity = "warning"
    return Forecast(severity, "likely" if doubts else "known", list(dict.fromkeys([*evidence, *doubts])))


def _may_be_spared(rule: Rule, reached: Judgement, environment: Environment, job: Job) -> Iterator[str]:
    """The reasons that the rule's `reached` and `doubtful` give for a lower severity."""
    if reached.truth is None:
        yield f"only if {reached.open_text}"
    if rule.doubtful and (doubtful := judge(rule.doubtful, environment, job)).truth:
        yield "the job may be spared, since " + " and ".join(clause.text for clause in doubtful.met)


def _worth_a_mention(rule: Rule, judgement: Judgement, job: Job) -> bool:
    """An undecided rule is mentioned only when something known points at it; otherwise all of them would be."""
    if not job.facts.keys() >= set(rule.quiet_without):
        return False
    if not all(clause.kind == "job" or _a_fresh_install_meets(clause, rule.when) for clause in judgement.open):
        return False
    curable = {name for fix in rule.fix for name in fix.packages_changed}
    only_job_is_open = all(clause.kind == "job" for clause in judgement.open)
    return any(
        (clause.kind == "package" and clause.subject in curable)
        or (only_job_is_open and clause.kind in ("hardware", "job") and not clause.doubt)
        for clause in judgement.met
    )


def _a_fresh_install_meets(clause: Clause, when: When) -> bool:
    """An unlisted torch may well be the newest. That it is an old one, or the machine unusual, is too idle a guess."""
    if clause.kind != "package" or clause.subject not in _IN_EVERY_STACK:
        return False
    ranges = [each for name, each in when.packages.items() if canonicalize_name(name) == clause.subject]
    newest_fits = any(place(_NEWEST, bounds) is Placement.INSIDE for each in ranges for bounds in alternatives(each))
    return newest_fits or any(_a_fresh_install_meets(clause, branch) for branch in when.any)
