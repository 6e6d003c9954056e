"""From one failure to its possible causes. Failed probes and logs both come through here."""

from collections.abc import Callable

from msgspec.structs import replace

from envdoctor.diagnose.api_failures import api_failure_finding
from envdoctor.diagnose.binary_failures import binary_failure_finding
from envdoctor.diagnose.model_types import model_type_failure_finding
from envdoctor.diagnose.requirements import requirement_behind
from envdoctor.diagnose.rules import already_done, finding_of
from envdoctor.diagnose.symptoms import Match, matching_rules
from envdoctor.knowledge.rule import Rule, Rules
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Certainty, Finding
from envdoctor.model.job import Job

UNEXPLAINED = "unexplained-failure"
_FRAMES_SHOWN = 6

Explainer = Callable[[Failure, Environment], Finding | None]
# Causes that are computed and need no rule, best first. A finding that is not `likely` counts as confirmed.
EXPLAINERS: tuple[Explainer, ...] = (
    binary_failure_finding,
    model_type_failure_finding,
    api_failure_finding,
    requirement_behind,
)


def explanations(
    failure: Failure, rules: Rules, environment: Environment, job: Job, *, last_resorts: bool = True
) -> list[Finding]:
    """Each possible cause as an error, best first. The caller adds where the failure was seen.

    Computed causes stand before a rule that rests on unknown versions, and after one that does not.
    """
    matches = matching_rules(rules, failure, environment, job)
    matches = [match for match in matches if not _all_tried(rules[match.rule_id], environment)]
    general = [match for match in matches if rules[match.rule_id].last_resort]
    # A symptom that needs general advice is common to many causes, so it says nothing for a rule that no fact meets.
    guesses = [match for match in matches if general and match.judgement.open and not match.judgement.met]
    matches = [match for match in matches if match not in (*general, *guesses)]
    if last_resorts:
        matches += [*general, *(match for match in guesses if match not in general)]
    by_rule = [_of_rule(match, rules, environment, common=bool(general)) for match in matches]
    computed = [
        replace(finding, severity="error", certainty="likely" if finding.certainty == "likely" else "confirmed")
        for explainer in EXPLAINERS
        if (finding := explainer(failure, environment))
    ]
    leading = int(bool(matches) and by_rule[0].certainty == "confirmed")
    return [*by_rule[:leading], *computed, *by_rule[leading:]]


def _all_tried(rule: Rule, environment: Environment) -> bool:
    return bool(rule.fix) and all(already_done(fix, environment) for fix in rule.fix)


def _of_rule(match: Match, rules: Rules, environment: Environment, *, common: bool) -> Finding:
    rule, judgement = rules[match.rule_id], match.judgement
    evidence = [clause.text for clause in judgement.met]
    # A symptom of its own vouches for job facts that nobody stated, but not for versions or hardware.
    unsettled = any(common or clause.kind != "job" for clause in judgement.open)
    if unsettled:
        evidence.insert(0, "if " + " and ".join(clause.text for clause in judgement.open))
    if match.line:
        evidence.append(f"before it: {Failure('', match.line).headline}")
    # A cure that is installed already has not cured it.
    rule = replace(rule, fix=tuple(fix for fix in rule.fix if not already_done(fix, environment)))
    certainty: Certainty = "likely" if unsettled or rule.last_resort else "confirmed"
    return finding_of(match.rule_id, rule, environment, "error", certainty, evidence)


def frames_shown(failure: Failure) -> list[str]:
    return [f"at {frame}" for frame in failure.root.frames[-_FRAMES_SHOWN:]]


def unexplained(failure: Failure, where: str, explanation: str) -> Finding:
    return Finding(
        id=UNEXPLAINED,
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
