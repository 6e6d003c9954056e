"""Findings from rules, on the facts alone."""

from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.diagnose.rules.clauses import Clause
from envdoctor.diagnose.rules.conditions import Judgement, judge
from envdoctor.diagnose.torch_fit import matching_torch, or_newer
from envdoctor.knowledge.rule import Rule, RuleFix, Rules, When
from envdoctor.knowledge.validation import alternatives
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Certainty, Finding, Fix, Severity
from envdoctor.model.job import Job, parse_fact
from envdoctor.model.versions import Placement, place

_IN_EVERY_STACK = ("torch", "transformers", "peft", "accelerate")
_NEWEST = "9999"


def rule_findings(rules: Rules, environment: Environment, job: Job) -> Iterator[Finding]:
    for rule_id, rule in rules.items():
        if rule.needs_symptom:
            continue
        judgement = judge(rule.when, environment, job, rule.unless)
        evidence = [clause.text for clause in judgement.met]
        if judgement.truth and judgement.doubts:
            severity = "warning" if rule.severity == "error" else rule.severity
            yield finding_of(rule_id, rule, environment, severity, "likely", evidence + judgement.doubts)
        elif judgement.truth:
            yield finding_of(rule_id, rule, environment, rule.severity, "known", evidence)
        elif judgement.truth is None and _worth_a_mention(rule, judgement, job):
            condition = "if " + " and ".join(clause.text for clause in judgement.open)
            yield finding_of(rule_id, rule, environment, "info", "likely", [condition, *evidence])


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


def finding_of(
    rule_id: str, rule: Rule, environment: Environment, severity: Severity, certainty: Certainty, evidence: list[str]
) -> Finding:
    return Finding(
        id=rule_id,
        severity=severity,
        certainty=certainty,
        title=rule.title,
        explanation=" ".join(rule.explanation.split()),
        evidence=tuple(evidence),
        fixes=tuple(each for fix in rule.fix for each in _fixes(fix, environment)),
        sources=rule.sources,
    )


def _fixes(fix: RuleFix, environment: Environment) -> list[Fix]:
    if not fix.matching_torch:
        return [_fix(fix, environment)]
    nearest = matching_torch(environment, fix.summary)
    return [nearest, *or_newer(nearest, environment)]


def _fix(fix: RuleFix, environment: Environment) -> Fix:
    missing = tuple(text for text in fix.install if not _satisfied(Requirement(text), environment))
    return Fix(
        fix.summary,
        install=missing if missing and not fix.reinstall else fix.install,
        remove=fix.remove,
        reinstall=fix.reinstall,
        index_url=fix.index_url,
        set={key: parse_fact(key, value) for key, value in fix.set.items()},
        env={name: value or None for name, value in fix.env.items()},  # TOML has no null
    )


def already_done(fix: RuleFix, environment: Environment) -> bool:
    """Would this fix only install what is installed?"""
    does_more = fix.remove or fix.reinstall or fix.index_url or fix.set or fix.env or fix.matching_torch
    return bool(fix.install) and not does_more and all(_satisfied(Requirement(t), environment) for t in fix.install)


def _satisfied(requirement: Requirement, environment: Environment) -> bool:
    installed = environment.packages.get(canonicalize_name(requirement.name))
    return bool(requirement.specifier) and place(installed, str(requirement.specifier)) is Placement.INSIDE
