"""Source hides some calls, so the record may end a break too early. A rule about the same error knows better."""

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


def past_known_breaks(finding: Finding, failure: Failure, rules: Rules, environment: Environment, job: Job) -> Finding:
    """With each fix taken beyond the releases that a rule knows to fail in the same way."""

    def onward(fix: Fix) -> Fix:
        landed = replace(environment, packages=environment.packages | _landing(fix))
        for match in matching_rules(rules, failure, landed, job) if landed != environment else ():
            rule = rules[match.rule_id]
            if rule.needs_symptom:  # its range may span several causes, and says of no release that it fails
                continue
            if any(each.kind == "package" and each.subject in fix.packages_installed for each in match.judgement.met):
                fix = satisfying_both(fix, finding_of(match.rule_id, rule, landed, "error", "known", []).fixes)
        return fix

    return replace(finding, fixes=tuple(map(onward, finding.fixes)))


def _landing(fix: Fix) -> dict[str, str]:
    """The nearest release that a fix allows: the last under a ceiling, or else the first."""
    landing = {}
    for wanted in map(Requirement, fix.install):
        known = history(layout().module_of(wanted.name))
        if known and wanted.specifier and (allowed := list(wanted.specifier.filter(known.versions))):
            has_ceiling = any(each.operator == "<" for each in wanted.specifier)
            landing[wanted.name] = str(allowed[-1 if has_ceiling else 0])
    return landing
