"""From one failure to its possible causes. Failed probes and logs both come through here."""

from msgspec.structs import replace

from envdoctor.installed import requirement_findings as requirements
from envdoctor.model.crash import CrashGuard
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Certainty, Finding
from envdoctor.model.ids import DEPENDENCY_MISSING, UNMET_REQUIREMENT
from envdoctor.model.job import Job
from envdoctor.model.rule import Rule, Rules
from envdoctor.rulebook.findings import already_done, finding_of
from envdoctor.rulebook.symptoms import Match, matching_rules

UNEXPLAINED = "unexplained-failure"
_FRAMES_SHOWN = 6


def explanations(
    failure: Failure, rules: Rules, environment: Environment, job: Job, *, last_resorts: bool = True
) -> list[Finding]:
    """Each possible cause as an error, best first. The caller adds where the failure was seen.

    A confirmed rule comes first, then what is computed down to a release, other rules, guesses, and general advice.
    """
    # A check in which nothing fails need not wait for these imports.
    from envdoctor.apidrift.findings.flags import refused_flags_finding

    matches = matching_rules(rules, failure, environment, job)
    matches = [match for match in matches if not _all_tried(rules[match.rule_id], environment)]
    general = [match for match in matches if rules[match.rule_id].last_resort]
    # A symptom that needs general advice is common to many causes, so it says nothing for a rule that no fact meets.
    guesses = [match for match in matches if general and match.judgement.open and not match.judgement.met]
    matches = [match for match in matches if match not in (*general, *guesses)]
    general = [match for match in general if match not in guesses] or guesses
    by_rule = [_of_rule(match, rules, environment, common=bool(general)) for match in matches]
    advice = [_of_rule(match, rules, environment, common=True) for match in general if last_resorts]
    guard = CrashGuard()
    if several := guard.run("this failure", lambda: refused_flags_finding(failure, environment), None):
        return [replace(several, also=tuple(finding.id for finding in by_rule))]  # each rule knows only one or two
    computed = guard.run("this failure", lambda: _computed_causes(failure, rules, environment, job), None) or []
    if guard.crashes:  # the failure is real all the same, and the rules may still explain it
        crash = guard.findings[0]
        lost = unexplained(failure, crash.evidence[0], f"{crash.title}. {crash.explanation}")
        computed = [replace(lost, certainty="likely")]
    sure = [finding for finding in computed if finding.certainty == "confirmed" or _names_a_release(finding)]
    unsure = [finding for finding in computed if finding not in sure]
    confirmed = [finding for finding in by_rule[:1] if finding.certainty == "confirmed"]
    return [*confirmed, *sure, *by_rule[len(confirmed) :], *unsure, *advice]


def _computed_causes(failure: Failure, rules: Rules, environment: Environment, job: Job) -> list[Finding]:
    from envdoctor.apidrift.findings.known_breaks import past_known_breaks

    found = _computed(failure, environment)
    return [_as_cause(past_known_breaks(finding, failure, rules, environment, job)) for finding in found]


def _as_cause(finding: Finding) -> Finding:
    return replace(finding, severity="error", certainty="likely" if finding.certainty == "likely" else "confirmed")


def _names_a_release(finding: Finding) -> bool:
    return any(">=" in text or "<" in text for fix in finding.fixes[:1] for text in fix.install)


def _computed(failure: Failure, environment: Environment) -> list[Finding]:
    """Causes that need no rule, best first."""
    # A check in which nothing fails need not wait for these imports.
    from envdoctor.apidrift.findings.failures import api_failure_finding
    from envdoctor.apidrift.findings.guesses import api_guess
    from envdoctor.apidrift.findings.model_types import model_type_failure_finding
    from envdoctor.installed.binaries.failures import binary_failure_finding

    explainers = (
        binary_failure_finding,
        model_type_failure_finding,
        api_failure_finding,
        requirements.requirement_behind,
    )
    found = [finding for explainer in explainers if (finding := explainer(failure, environment))]
    if any(finding.id == UNMET_REQUIREMENT for finding in found):  # which says the same, and who declares it
        found = [finding for finding in found if finding.id != DEPENDENCY_MISSING]
    return found or list(filter(None, [api_guess(failure, environment)]))


def _all_tried(rule: Rule, environment: Environment) -> bool:
    return bool(rule.fix) and all(already_done(fix, environment) for fix in rule.fix)


def _of_rule(match: Match, rules: Rules, environment: Environment, *, common: bool) -> Finding:
    rule, judgement = rules[match.rule_id], match.judgement
    evidence = [clause.text for clause in judgement.met]
    # A symptom of its own vouches for job facts that nobody stated, but not for versions or hardware.
    unsettled = any(common or clause.kind != "job" for clause in judgement.open)
    if match.line:
        evidence.append(f"before it: {Failure('', match.line).headline}")
    # A cure that is installed already has not cured it.
    rule = replace(rule, fix=tuple(fix for fix in rule.fix if not already_done(fix, environment)))
    certainty: Certainty = "likely" if unsettled or rule.last_resort else "confirmed"
    finding = finding_of(match.rule_id, rule, environment, "error", certainty, evidence)
    return replace(finding, condition=judgement.open_text if unsettled else None)


def frames_shown(failure: Failure) -> list[str]:
    return [f"at {frame}" for frame in failure.root.frames[-_FRAMES_SHOWN:]]


def unexplained(failure: Failure, where: str, explanation: str) -> Finding:
    return Finding(
        id=UNEXPLAINED,
        subjects=(failure.root.headline,),
        severity="error",
        certainty="confirmed",
        title=failure.root.headline,
        explanation=explanation,
        evidence=(
            where,
            *frames_shown(failure),
            *(f"raised again as {link.headline}" for link in failure.chain()[:-1][:1]),
            *(f"before it: {Failure('', line).headline}" for line in failure.preceded_by[:3]),
        ),
    )
