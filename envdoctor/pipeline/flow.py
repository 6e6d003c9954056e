"""The whole flow: gather the facts, then probe or read a log, and diagnose."""

import time

from msgspec.structs import replace

from envdoctor import __version__
from envdoctor.advice.adviser import Adviser
from envdoctor.model.crash_findings import crash_finding, crash_gaps
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.model.finding import Finding
from envdoctor.model.ids import unknown_id_notes
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Report
from envdoctor.pipeline import evaluate as verdict
from envdoctor.pipeline.gather import Gathered, as_launched, gather, gather_facts, with_compatibility
from envdoctor.pipeline.ignoring import ignored_among, ignored_failure_gaps
from envdoctor.pipeline.request import Progress, Request
from envdoctor.rulebook.loader import load_rules
from envdoctor.rulebook.probe_specs import probe_specs
from envdoctor.rulebook.rule import Rules
from envdoctor.runtime.files import STDIN


def run_check(request: Request, progress: Progress = lambda _: None) -> Report:
    with as_launched(request):
        return _check(request, progress)


def _check(request: Request, progress: Progress) -> Report:
    deadline = time.monotonic() + request.timeout
    _refuse_contradictions(request)
    rules = load_rules(request.rule_folders, request.cache)
    facts = gather_facts(request, rules, deadline, progress)

    probes: list[ProbeResult] = []
    if not facts.here or request.no_probes or facts.environment.lacks("torch"):
        progress("Reading the libraries")
        gathered = with_compatibility(facts, rules, request.cache, deadline)
    else:
        gathered, probes = _probe_while_reading(request, facts, rules, deadline, progress)

    environment, job = gathered.environment, gathered.job
    findings = verdict.all_findings(rules, environment, job, probes, request.require_gpu, others=gathered.findings)
    gaps = verdict.gaps(environment, probes, request.require_gpu)
    if gathered.pasted:
        from envdoctor.pipeline.paste_findings import with_paste_findings

        findings = with_paste_findings(findings, gathered.pasted, environment, job, gathered.scripts, rules, deadline)
        gaps += [gap for saved in gathered.pasted.saved for gap in saved.unchecked]
        gaps += [
            f"{source} shows a failure, which was not looked into; `envdoctor explain` reads it"
            for source in gathered.pasted.with_failure
        ]
    return _report(request, rules, gathered, findings, probes, gaps)


def _probe_while_reading(
    request: Request, facts: Gathered, rules: Rules, deadline: float, progress: Progress
) -> tuple[Gathered, list[ProbeResult]]:
    from envdoctor.probing.flow import rehearse
    from envdoctor.runtime.background import in_background

    reading = in_background(lambda: with_compatibility(facts, rules, request.cache, deadline))
    stated = facts.job.without_assumptions()
    try:
        probes = rehearse(facts.environment, stated, request.probes, rules, deadline, progress, request.cache)
    except EnvdoctorError:
        raise
    except Exception as error:
        gathered = reading()
        return gathered._replace(findings=[*gathered.findings, crash_finding("training", error)]), []
    return reading(), probes


def run_explain(path: str, request: Request, progress: Progress = lambda _: None) -> Report:
    with as_launched(request):
        return _explain(path, request, progress)


def _explain(path: str, request: Request, progress: Progress) -> Report:
    from envdoctor.failures.log_findings import log_findings
    from envdoctor.logs.reader import read_log
    from envdoctor.pipeline.log_interpreter import default_if_it_owns

    deadline = time.monotonic() + request.timeout
    _refuse_contradictions(request, path)
    rules = load_rules(request.rule_folders, request.cache)
    progress("Reading the log")
    log = read_log(path, deadline)
    if request.python is None and not request.pastes:
        request = replace(request, python=default_if_it_owns(log.site_folders, deadline))
    gathered = gather(request, rules, deadline, progress, log)
    environment, job = gathered.environment, gathered.job

    static = verdict.all_findings(rules, environment, job, [], require_gpu=False, others=gathered.findings)
    findings = log_findings(log, rules, environment, job, static)
    return _report(request, rules, gathered, findings, [], ignored_failure_gaps(log, findings[0], request.ignores))


def notes_on(request: Request) -> list[str]:
    """What looks mistyped in it, and is no reason to stop."""
    return unknown_id_notes(request.ignored, load_rules(request.rule_folders, request.cache)) if request.ignored else []


def _report(
    request: Request,
    rules: Rules,
    gathered: Gathered,
    findings: list[Finding],
    probes: list[ProbeResult],
    gaps: list[str],
) -> Report:
    ignored = ignored_among(findings, request.ignores)
    adviser = Adviser(gathered.environment, gathered.job, rules, here=gathered.here, cache=request.cache, probes=probes)
    findings = adviser.findings(verdict.without_ignored(findings, request.ignored))
    unread = (*gathered.pasted.unread, *gathered.pasted.gaps) if gathered.pasted else ()
    unchecked = list(dict.fromkeys([*gathered.gaps, *unread, *gaps, *crash_gaps(findings)]))
    job = gathered.job
    return Report(
        envdoctor=__version__,
        data_date=gathered.data_date,
        verdict=verdict.verdict(findings, unchecked),
        environment=gathered.environment,
        job=job.facts,
        job_sources={key: job.sources[key] for key in job.facts},
        job_assumed=tuple(key for key in job.facts if key in job.assumed),
        findings=tuple(findings),
        probes=tuple(probes),
        unchecked=tuple(unchecked),
        ignored=ignored,
    )


def _refuse_contradictions(request: Request, log: str = "") -> None:
    if log == STDIN and STDIN in (*request.pastes, *request.job_files):
        raise EnvdoctorError("standard input can be read only once; versions that stand in the log need no --from")
    if request.pastes and request.python:
        raise EnvdoctorError("give either --python or --from, not both")
    if request.probes and (request.no_probes or request.pastes):
        raise EnvdoctorError("--probe cannot go with --no-probes or --from, which run no probe")
    for name in request.probes:
        if name not in probe_specs():
            raise unknown_name("probe", name, probe_specs())
