"""Findings from rules, on the facts alone."""

from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.diagnose.rules.forecast import forecast
from envdoctor.diagnose.torch_fit import matching_torch, or_newer
from envdoctor.knowledge.rule import Rule, RuleFix, Rules
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Certainty, Finding, Fix, Severity
from envdoctor.model.job import Job, parse_fact
from envdoctor.model.versions import Placement, place


def rule_findings(rules: Rules, environment: Environment, job: Job) -> Iterator[Finding]:
    for rule_id, rule in rules.items():
        if found := forecast(rule, environment, job):
            yield finding_of(rule_id, rule, environment, found.severity, found.certainty, found.evidence)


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
