"""From everything that was learnt to findings, gaps and a verdict."""

from collections.abc import Collection

from envdoctor.failures.probe_findings import failure_findings, open_rules
from envdoctor.hardware import gpu_findings as gpu
from envdoctor.hardware import health_findings as health
from envdoctor.installed import checks as installs
from envdoctor.installed import missing_libraries as libraries
from envdoctor.installed import requirement_findings as requirements
from envdoctor.memory import checks as memory
from envdoctor.model.crash_findings import collector_findings, crash_finding, guarded
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding
from envdoctor.model.job import Job
from envdoctor.model.merge import merge
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Verdict
from envdoctor.rulebook.findings import rule_findings
from envdoctor.rulebook.rule import Rules
from envdoctor.sources.checks import conflict_findings

# A rehearsal that leaves out one of these has not tried the job. The rest are sizes and refinements.
_ESSENTIAL_FACTS = (
    "framework", "trainer", "precision", "weights_dtype", "quantization", "peft", "distributed", "zero_stage",
    "attention", "model_type",
)  # fmt: skip


def all_findings(
    rules: Rules,
    environment: Environment,
    job: Job,
    probes: list[ProbeResult],
    require_gpu: bool,
    others: list[Finding],
) -> list[Finding]:
    unexplained = installs.without_explained_requirements(environment)
    found = [
        *guarded("the libraries", lambda: libraries.library_findings(environment, job)),
        *guarded("the GPUs", lambda: gpu.gpu_findings(environment, probes, require_gpu)),
        *guarded("the node's health", lambda: health.health_findings(environment, job, probes)),
        *guarded("memory", lambda: memory.memory_findings(environment, job)),
        *guarded("the paste", lambda: conflict_findings(environment)),
        *collector_findings(environment),
        *others,
        *failure_findings(probes, rules, environment, job),
        *guarded("the rules", lambda: rule_findings(open_rules(rules, probes, environment, job), environment, job)),
        *guarded("the requirements", lambda: requirements.requirement_findings(unexplained, job)),
    ]
    try:
        found = installs.with_install_findings(environment, job, found)
    except Exception as error:
        found.append(crash_finding("the installed files", error))
    return merge(found)


def without_ignored(findings: list[Finding], ignored: Collection[str]) -> list[Finding]:
    return [finding for finding in findings if {finding.id, *finding.also}.isdisjoint(ignored)]


def gaps(environment: Environment, probes: list[ProbeResult], require_gpu: bool) -> list[str]:
    """What was asked for and could not be checked."""
    found = [gap] if (gap := gpu.gpu_gap(environment, probes, require_gpu)) else []
    names_by_reason: dict[str, list[str]] = {}
    for probe in probes:
        for fact, reason in probe.not_exercised.items():
            if fact in _ESSENTIAL_FACTS:
                names_by_reason.setdefault(reason, []).append(f"the job's {fact}")
        if probe.status == "timeout" or (probe.status == "skipped" and probe.needed):
            names_by_reason.setdefault(probe.detail, []).append(probe.name)
    return found + [f"{', '.join(dict.fromkeys(names))} not checked: {why}" for why, names in names_by_reason.items()]


def verdict(findings: list[Finding], unchecked: list[str]) -> Verdict:
    severities = {finding.severity for finding in findings}
    if "error" in severities:
        return "broken"
    if "warning" in severities:
        return "warnings"
    return "incomplete" if unchecked else "ready"
