"""The result of one check. Its fields are the keys of the JSON report."""

from collections.abc import Collection, Iterable
from typing import Literal

from msgspec import Struct

from envdoctor.model.dry_run import DryRun
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Severity
from envdoctor.model.job import Job, Value
from envdoctor.model.probe import ProbeResult
from envdoctor.model.source import Source

SCHEMA = 1
Verdict = Literal["ready", "warnings", "broken", "incomplete"]
FAILING = {
    "error": ("broken",),
    "warning": ("broken", "warnings"),
    "incomplete": ("broken", "warnings", "incomplete"),
}


class Ignored(Struct, frozen=True):
    """A finding that was left out on request."""

    id: str
    severity: Severity
    by: str  # --ignore, or the path of the pyproject.toml


class Report(Struct, frozen=True, kw_only=True):
    """The result of `check` or `explain`: a verdict, its findings, and the facts that they rest on."""

    schema: int = SCHEMA
    envdoctor: str
    data_date: str | None = None  # of the shipped record of releases
    verdict: Verdict
    environment: Environment
    job: dict[str, Value]
    job_sources: dict[str, str]
    job_assumed: tuple[str, ...]
    findings: tuple[Finding, ...]
    probes: tuple[ProbeResult, ...]
    unchecked: tuple[str, ...]  # what was asked for and could not be checked
    ignored: tuple[Ignored, ...] = ()
    dry_run: DryRun | None = None

    def exit_status(self, fail_on: str = "error") -> int:
        """1 if there is anything at or above `error`, `warning` or `incomplete`, else 0."""
        return int(self.verdict in FAILING[fail_on])


def job_of(report: Report) -> Job:
    sources = {key: Source("other", name) for key, name in report.job_sources.items()}
    return Job(report.job, sources, frozenset(report.job_assumed))


def verdict_of(findings: Iterable[Finding], gaps: Collection[str]) -> Verdict:
    severities = {finding.severity for finding in findings}
    if "error" in severities:
        return "broken"
    if "warning" in severities:
        return "warnings"
    return "incomplete" if gaps else "ready"
