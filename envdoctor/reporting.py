"""The whole of report: a check, and the explanation of a log's failure."""

import shlex
import time
from contextlib import suppress

from msgspec.structs import replace

from envdoctor.diagnose import verdict
from envdoctor.diagnose.failures.logs import log_findings
from envdoctor.knowledge.files import STDIN, read_text
from envdoctor.knowledge.loader import load_rules
from envdoctor.model.bug_report import BugReport
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.failure import Log
from envdoctor.model.report import Report, job_of
from envdoctor.pipeline import run_check
from envdoctor.read.dialects.accelerate import default_config_path
from envdoctor.read.log import read_log
from envdoctor.read.log.facts import with_log_facts
from envdoctor.request import Progress, Request


def run_report(request: Request, log_path: str | None, progress: Progress = lambda _: None) -> BugReport:
    if log_path == STDIN and STDIN in (*request.pastes, *request.job_files):
        raise EnvdoctorError("standard input can be read only once")
    log = None
    if log_path is not None and request.timeout > 0:  # first, so that a wrong path is told before the probes run
        progress("Reading the log")
        started = time.monotonic()
        log = read_log(log_path, started + request.timeout)
        request = replace(request, timeout=max(request.timeout - (time.monotonic() - started), 1))
    report = run_check(request, progress)
    return BugReport(
        _with_explanation(report, log, request) if log else report,
        launch=shlex.join(request.command),
        log=log.excerpt if log else "",
        folders=(*log.site_folders, *_naming_people(log)) if log else (),
        accelerate_config="" if request.pastes else _default_accelerate_config(),
    )


def _naming_people(log: Log) -> list[str]:
    return [line[:200] for line in log.prose if "@" in line or "/home/" in line][:50]


def _with_explanation(report: Report, log: Log, request: Request) -> Report:
    job = job_of(report)
    rules = load_rules(request.rule_folders, request.cache)
    findings, unchecked = list(report.findings), list(report.unchecked)
    try:
        explained = log_findings(log, rules, *with_log_facts(log, report.environment, job), findings)
    except EnvdoctorError:  # the rest is still worth reporting
        unchecked.append(f"no failure was found in {log.source}")
    else:
        told = {name for finding in explained for name in (finding.id, *finding.also)}
        findings = explained + [finding for finding in findings if finding.id not in told]
    findings = verdict.without_ignored(findings, request.ignored)
    return replace(
        report, verdict=verdict.verdict(findings, unchecked), findings=tuple(findings), unchecked=tuple(unchecked)
    )


def _default_accelerate_config() -> str:
    """accelerate's issue template asks for it."""
    with suppress(EnvdoctorError):
        return read_text(str(default_config_path()))
    return ""
