"""Moves a fix past releases that the record takes to work, but a rule knows to fail in the same way.

The source hides some calls, so the record may end an incompatibility too early.
"""

from msgspec.structs import replace
from packaging.requirements import Requirement

from envdoctor.apidrift.record.releases import history
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import Job
from envdoctor.model.merge import satisfying_both
from envdoctor.model.rule import Rules
from envdoctor.rulebook.findings import finding_of
from envdoctor.rulebook.symptoms import matching_rules


def skip_known_bad_releases(
    finding: Finding, failure: Failure, rules: Rules, environment: Environment, job: Job
) -> Finding:
    """Returns the finding with each fix tightened by the rules that would predict the same failure after it."""

    def tighten(fix: Fix) -> Fix:
        fixed = replace(environment, packages=environment.packages | _nearest_allowed_versions(fix))
        if fixed == environment:
            return fix
        for match in matching_rules(rules, failure, fixed, job):
            rule = rules[match.rule_id]
            if rule.needs_symptom:  # its range may span several causes, so it does not say that any release fails
                continue
            packages = {clause.subject for clause in match.judgement.met if clause.kind == "package"}
            if packages & fix.packages_installed:
                fix = satisfying_both(fix, finding_of(match.rule_id, rule, fixed, "error", "known", []).fixes)
        return fix

    return replace(finding, fixes=tuple(map(tighten, finding.fixes)))


def _nearest_allowed_versions(fix: Fix) -> dict[str, str]:
    """Returns, for each package of a fix, the last release below its upper bound, or else the first that it allows."""
    versions = {}
    for requirement in map(Requirement, fix.install):
        record = history(layout().module_of(requirement.name))
        if record and requirement.specifier and (allowed := list(requirement.specifier.filter(record.versions))):
            has_upper_bound = any(bound.operator == "<" for bound in requirement.specifier)
            versions[requirement.name] = str(allowed[-1 if has_upper_bound else 0])
    return versions
