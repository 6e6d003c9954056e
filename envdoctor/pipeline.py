"""The whole check: gather, probe, diagnose."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from envdoctor import __version__
from envdoctor.diagnose import verdict
from envdoctor.knowledge.cache import Cache
from envdoctor.knowledge.loader import load_rules
from envdoctor.knowledge.probes import probe_specs
from envdoctor.knowledge.rule import Rules
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.model.finding import Finding
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Report
from envdoctor.read.dialects.accelerate import default_config_path
from envdoctor.read.environment import read_environment
from envdoctor.read.settings import read_settings

Progress = Callable[[str], None]


class Request(Struct, frozen=True, kw_only=True):
    python: str | None
    pastes: tuple[str, ...]
    job_files: tuple[str, ...]
    settings: tuple[str, ...]
    no_probes: bool
    probes: tuple[str, ...]
    require_gpu: bool
    timeout: float
    no_cache: bool
    rule_folders: tuple[str, ...]
    ignored: tuple[str, ...]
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
    findings = verdict.without_ignored(findings, request.ignored)
    unchecked += verdict.gaps(environment, probes, request.require_gpu)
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


def _refuse_contradictions(request: Request) -> None:
    if request.pastes and request.python:
        raise EnvdoctorError("give either --python or --from, not both")
    if request.probes and (request.no_probes or request.pastes):
        raise EnvdoctorError("--probe cannot go with --no-probes or --from, which run no probe")
    if not 0 < request.timeout < float("inf"):
        raise EnvdoctorError("--timeout must be a positive number of seconds")
    for name in request.probes:
        if name not in probe_specs():
            raise unknown_name("probe", name, probe_specs())


def _gather(request: Request, rules: Rules, deadline: float, progress: Progress) -> _Subject:
    settings = read_settings(request.settings)
    has_default_config = not request.pastes and os.path.isfile(default_config_path())  # noqa: PTH113 - never raises
    if not (
        request.job_files or request.command or has_default_config or settings.facts.keys() & {"model", "processes"}
    ):
        environment, saved_job = _environment(request, request.python, deadline, progress)
        return _Subject(environment, settings.over(saved_job), [], [])

    # The readers take longer to import than a check without them takes to run.
    from envdoctor.collect.launch_interpreter import launch_interpreter
    from envdoctor.collect.vocabulary import read_vocabulary
    from envdoctor.diagnose.configs import config_findings
    from envdoctor.read.defaults import with_defaults
    from envdoctor.read.job import read_job

    reading = read_job(request.job_files, request.command, settings, here=not request.pastes)
    python = request.python if request.python is not None or request.pastes else launch_interpreter(reading.launch)
    environment, saved_job = _environment(request, python, deadline, progress)
    job, setup = with_defaults(replace(reading, job=reading.job.over(saved_job)), environment.packages)
    interpreter = None if request.pastes else environment.interpreter
    vocabulary = read_vocabulary(interpreter, setup, job.model, deadline)
    return _Subject(environment, job, config_findings(setup, job, environment, vocabulary, rules), list(reading.gaps))


def _environment(request: Request, python: str | None, deadline: float, progress: Progress) -> tuple[Environment, Job]:
    """The environment, and the job of a saved report if it comes from one."""
    if request.pastes:
        return read_environment(request.pastes)
    from envdoctor.collect.interpreter import find_interpreter
    from envdoctor.collect.live import collect

    progress("Gathering facts")
    return collect(find_interpreter(python), deadline), Job()
