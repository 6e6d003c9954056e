"""The whole flow: gather the facts, then probe or read a log, and diagnose."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from envdoctor import __version__
from envdoctor.diagnose import verdict
from envdoctor.knowledge.cache import Cache
from envdoctor.knowledge.files import STDIN, display_name, read_text
from envdoctor.knowledge.loader import load_rules
from envdoctor.knowledge.probes import probe_specs
from envdoctor.knowledge.rule import Rules
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.model.failure import Log
from envdoctor.model.finding import Finding
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Report
from envdoctor.read.dialects.accelerate import default_config_path
from envdoctor.read.environment import environment_in
from envdoctor.read.settings import read_settings

Progress = Callable[[str], None]


class Request(Struct, frozen=True, kw_only=True):
    python: str | None = None
    pastes: tuple[str, ...] = ()
    job_files: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    no_probes: bool = False
    probes: tuple[str, ...] = ()
    require_gpu: bool = False
    timeout: float
    no_cache: bool = False
    rule_folders: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    command: tuple[str, ...] = ()

    @property
    def cache(self) -> Cache:
        return Cache.of_user(not self.no_cache)


class _Subject(NamedTuple):
    """What is checked."""

    environment: Environment
    job: Job
    config_findings: list[Finding]
    gaps: list[str]


def run_check(request: Request, progress: Progress = lambda _: None) -> Report:
    deadline = time.monotonic() + request.timeout
    _refuse_contradictions(request)
    rules = load_rules(request.rule_folders, request.cache)
    environment, job, others, unchecked = _gather(request, rules, deadline, progress)

    probes: list[ProbeResult] = []
    if not (request.pastes or request.no_probes or environment.lacks("torch")):
        from envdoctor.rehearse.supervisor import rehearse

        probes = rehearse(environment, job.without_assumptions(), request.probes, rules, deadline, progress)

    findings = verdict.all_findings(rules, environment, job, probes, request.require_gpu, others=others)
    unchecked += verdict.gaps(environment, probes, request.require_gpu)
    return _report(request, environment, job, findings, probes, unchecked)


def run_explain(path: str, request: Request, progress: Progress = lambda _: None) -> Report:
    from envdoctor.collect.log_interpreter import default_if_it_owns
    from envdoctor.diagnose.logs import log_findings
    from envdoctor.read.log import read_log

    deadline = time.monotonic() + request.timeout
    _refuse_contradictions(request, path)
    rules = load_rules(request.rule_folders, request.cache)
    progress("Reading the log")
    log = read_log(path, deadline)
    if request.python is None and not request.pastes:
        request = replace(request, python=default_if_it_owns(log.site_folders, deadline))
    environment, job, others, unchecked = _gather(request, rules, deadline, progress, log)

    static = verdict.all_findings(rules, environment, job, [], require_gpu=False, others=others)
    return _report(request, environment, job, log_findings(log, rules, environment, job, static), [], unchecked)


def _report(
    request: Request,
    environment: Environment,
    job: Job,
    findings: list[Finding],
    probes: list[ProbeResult],
    unchecked: list[str],
) -> Report:
    findings = verdict.without_ignored(findings, request.ignored)
    return Report(
        envdoctor=__version__,
        verdict=verdict.verdict(findings, unchecked),
        environment=environment,
        job=job.facts,
        job_sources={key: job.sources[key] for key in job.facts},
        job_assumed=tuple(key for key in job.facts if key in job.assumed),
        findings=tuple(findings),
        probes=tuple(probes),
        unchecked=tuple(unchecked),
    )


def _refuse_contradictions(request: Request, log: str = "") -> None:
    if log == STDIN and STDIN in (*request.pastes, *request.job_files):
        raise EnvdoctorError("standard input can be read only once; versions that stand in the log need no --from")
    if request.pastes and request.python:
        raise EnvdoctorError("give either --python or --from, not both")
    if request.probes and (request.no_probes or request.pastes):
        raise EnvdoctorError("--probe cannot go with --no-probes or --from, which run no probe")
    if not 0 < request.timeout < float("inf"):
        raise EnvdoctorError("--timeout must be a positive number of seconds")
    for name in request.probes:
        if name not in probe_specs():
            raise unknown_name("probe", name, probe_specs())


def _gather(request: Request, rules: Rules, deadline: float, progress: Progress, log: Log | None = None) -> _Subject:
    here = request.python is not None if log else not request.pastes  # does the job run on this machine?
    settings = read_settings(request.settings)
    has_default_config = here and os.path.isfile(default_config_path())  # noqa: PTH113 - never raises
    if not (
        request.job_files or request.command or has_default_config or settings.facts.keys() & {"model", "processes"}
    ):
        environment, saved_job = _environment(request, request.python, deadline, progress, log)
        return _Subject(environment, settings.over(saved_job), [], [])

    # The readers take longer to import than a check without them takes to run.
    from envdoctor.collect.launch_interpreter import launch_interpreter
    from envdoctor.collect.vocabulary import read_vocabulary
    from envdoctor.diagnose.configs import config_findings
    from envdoctor.read.defaults import with_defaults
    from envdoctor.read.job import read_job

    reading = read_job(request.job_files, request.command, settings, here=here)
    python = request.python if request.python is not None or not here else launch_interpreter(reading.launch)
    environment, saved_job = _environment(request, python, deadline, progress, log)
    job, setup = with_defaults(replace(reading, job=reading.job.over(saved_job)), environment.packages)
    interpreter = environment.interpreter if here else None
    vocabulary = read_vocabulary(interpreter, setup, job.model, deadline)
    return _Subject(environment, job, config_findings(setup, job, environment, vocabulary, rules), list(reading.gaps))


def _environment(
    request: Request, python: str | None, deadline: float, progress: Progress, log: Log | None
) -> tuple[Environment, Job]:
    """The environment, and the job that a paste or the log tells of."""
    if request.pastes or (log and python is None):
        texts = ((read_text(path), display_name(path)) for path in request.pastes)
        environment, job = environment_in(each for each in texts if not log or each[0].strip())
    else:
        from envdoctor.collect.interpreter import find_interpreter
        from envdoctor.collect.live import collect

        progress("Gathering facts")
        environment, job = collect(find_interpreter(python), deadline), Job()
    if log is None:
        return environment, job
    from envdoctor.read.log.facts import with_log_facts

    return with_log_facts(log, environment, job)
