"""Runs `envdoctor report`: a check, and the explanation of each log's failure."""

import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.advice.adviser import Adviser
from envdoctor.failures.explain import UNEXPLAINED
from envdoctor.failures.log_facts import with_log_facts
from envdoctor.failures.log_findings import log_findings
from envdoctor.jobs.paths import default_accelerate_config
from envdoctor.logs.reader import read_log
from envdoctor.model.bug_report import BugReport, Excerpt
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.failure import Log
from envdoctor.model.finding import Finding, importance, severity_rank
from envdoctor.model.ignoring import ignored_among, ignored_failure_gaps, without_ignored
from envdoctor.model.lists import grouped
from envdoctor.model.merge import absorb
from envdoctor.model.report import Report, job_of, verdict_of
from envdoctor.pipeline.flow import run_check
from envdoctor.pipeline.request import Progress, Request
from envdoctor.rulebook.loader import load_rules
from envdoctor.runtime.files import STDIN, read_text

_ONE_OF_SEVERAL = (
    "envdoctor does not know the cause of this failure. It may only be a result of the failure in another log."
)
_MOST_CONTEXT_LINES = 50  # of each log
_LONGEST_CONTEXT_LINE = 200


class _FailedLog(NamedTuple):
    """A log that shows a failure."""

    log: Log
    findings: list[Finding]  # the first explains its root failure


def run_report(request: Request, log_paths: Sequence[str], progress: Progress = lambda _: None) -> BugReport:
    """Checks the environment and explains the logs. The result is not yet redacted."""
    if STDIN in log_paths and STDIN in (*request.pastes, *request.job_files):
        raise EnvdoctorError("standard input can be read only once")
    deadline = time.monotonic() + request.timeout
    logs = []
    for path in dict.fromkeys(log_paths):  # first, so that a wrong path is refused before the probes run
        progress("Reading the log")
        logs.append(read_log(path, deadline))
    if logs:
        request = replace(request, timeout=max(deadline - time.monotonic(), 1))
    report = run_check(request, progress)
    if logs:
        report, logs = _with_explanations(report, logs, request)
    excerpts = grouped((log.excerpt, log.source) for log in logs if log.excerpt)
    return BugReport(
        report,
        launch=shlex.join(request.command),
        excerpts=tuple(Excerpt(text, tuple(names)) for text, names in excerpts.items()),
        context=tuple(line for log in logs for line in (*log.site_folders, *_lines_naming_users(log))),
        accelerate_config="" if request.pastes else _default_accelerate_config(),
    )


def _lines_naming_users(log: Log) -> list[str]:
    """The lines from which redaction can learn the names of users and hosts."""
    lines = [line[:_LONGEST_CONTEXT_LINE] for line in log.prose if "@" in line or "/home/" in line]
    return lines[:_MOST_CONTEXT_LINES]


def _with_explanations(report: Report, logs: list[Log], request: Request) -> tuple[Report, list[Log]]:
    """The report with the logs' findings first, and the logs that show a failure, the likeliest root cause first."""
    job, static = job_of(report), list(report.findings)
    rules = load_rules(request.rule_folders, request.cache)
    unchecked = list(report.unchecked)
    failed: list[_FailedLog] = []
    for log in logs:
        try:
            environment, log_job = with_log_facts(log, report.environment, job)
            found = log_findings(log, rules, environment, log_job, static)
        except EnvdoctorError:  # the rest is still worth reporting
            unchecked.append(f"no failure was found in {log.source}")
        else:
            is_local = not request.pastes
            adviser = Adviser(environment, log_job, rules, is_local=is_local, cache=request.cache, probes=report.probes)
            failed.append(_FailedLog(log, adviser.safe_findings(found)))
            unchecked += ignored_failure_gaps(log, found[0], request.ignores)
    failed.sort(key=_likeliest_root_first)

    explained: list[Finding] = []
    for _, found in failed:
        explained = absorb(explained, found)
    if len({log.failure.root.headline for log, _ in failed if log.failure}) > 1:
        explained = [
            replace(finding, explanation=_ONE_OF_SEVERAL) if finding.id == UNEXPLAINED else finding
            for finding in explained
        ]
    explained_ids = {name for finding in explained for name in (finding.id, *finding.also)}
    findings = explained + [finding for finding in static if finding.id not in explained_ids]
    ignored = dict.fromkeys((*ignored_among(findings, request.ignores), *report.ignored))
    findings = without_ignored(findings, request.ignored)
    report = replace(
        report,
        verdict=verdict_of(findings, unchecked),
        findings=tuple(findings),
        unchecked=tuple(unchecked),
        ignored=tuple(ignored),
    )
    return report, [log for log, _ in failed]


def _likeliest_root_first(failed: _FailedLog) -> tuple[int, bool, tuple[int, int]]:
    """Sort key for logs. Other ranks die after the root failure, mostly with errors that no rule explains."""
    finding = failed.findings[0]
    return severity_rank(finding.severity), finding.id == UNEXPLAINED, importance(finding)


def _default_accelerate_config() -> str:
    """The text of accelerate's default config, which its issue template asks for. Empty if there is none."""
    with suppress(EnvdoctorError):
        return read_text(str(default_accelerate_config()))
    return ""
