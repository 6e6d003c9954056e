"""The checks that explain failed probes, and that apply the rules."""

from collections.abc import Iterable, Sequence

from envdoctor.failures.explain import UNEXPLAINED
from envdoctor.failures.probe_findings import FOUND_BY_EXPERIMENT, failure_findings, uncleared_rules
from envdoctor.model.check import Check, Context
from envdoctor.model.finding import Finding
from envdoctor.rulebook.findings import rule_findings


def _check_failed_probes(context: Context, _earlier: Sequence[Finding]) -> Iterable[Finding]:
    return failure_findings(context.probes, context.rules, context.environment, context.job)


def _check_rules(context: Context, _earlier: Sequence[Finding]) -> Iterable[Finding]:
    """Applies the rules that no passing probe has cleared."""
    rules = uncleared_rules(context.rules, context.probes, context.environment, context.job)
    return rule_findings(rules, context.environment, context.job)


FAILED_PROBES = Check(
    subject="the probes' failures", run=_check_failed_probes, ids=frozenset({UNEXPLAINED, FOUND_BY_EXPERIMENT})
)
RULES = Check(subject="the rules", run=_check_rules)
