"""From what was asked to what is checked: the environment, the job, and what reading them has found."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.compatibility import check_compatibility
from envdoctor.diagnose.crashes import crash_finding, guarded
from envdoctor.knowledge.cache import Cache
from envdoctor.knowledge.rule import Rules
from envdoctor.model.api import Script
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.failure import Log
from envdoctor.model.finding import Finding
from envdoctor.model.job import Job
from envdoctor.model.paste import Pasted
from envdoctor.read.dialects.accelerate import default_config_path
from envdoctor.read.settings import read_settings
from envdoctor.request import Progress, Request


class Gathered(NamedTuple):
    environment: Environment
    job: Job
    findings: list[Finding]  # about the job's files, and how the libraries fit
    gaps: list[str]
    scripts: Sequence[Script] = ()
    here: bool = False  # is the environment this machine's?
    data_date: str | None = None
    saved_errors: Sequence[str] = ()  # the ids of those in a report that was handed in
    pasted: Pasted | None = None  # None for a live environment


def gather(request: Request, rules: Rules, deadline: float, progress: Progress, log: Log | None = None) -> Gathered:
    return with_compatibility(gather_facts(request, rules, deadline, progress, log), rules, request.cache, deadline)


def with_compatibility(gathered: Gathered, rules: Rules, cache: Cache, deadline: float) -> Gathered:
    environment, job, findings, gaps, scripts, here, *_ = gathered
    try:
        fit = check_compatibility(environment, job, scripts, rules, cache, deadline, live=here)
    except EnvdoctorError:
        raise
    except Exception as error:
        return gathered._replace(findings=[*findings, crash_finding("how the libraries fit", error)])
    findings, gaps = [*fit.findings, *findings], [*gaps, *fit.gaps]
    return gathered._replace(environment=fit.environment, findings=findings, gaps=gaps, data_date=fit.data_date)


def gather_facts(
    request: Request, rules: Rules, deadline: float, progress: Progress, log: Log | None = None
) -> Gathered:
    here = request.python is not None if log else not request.pastes  # does the job run on this machine?
    settings = read_settings(request.settings)
    has_default_config = here and os.path.isfile(default_config_path())  # noqa: PTH113 - never raises
    if request.job_files or request.command or has_default_config or settings.facts.keys() & {"model", "processes"}:
        return _with_job_files(request, settings, here, rules, deadline, progress, log)
    environment, told, pasted = _environment(request, request.python, ["."], deadline, progress, log)
    return Gathered(environment, settings.over(told), [], [], here=here, pasted=pasted)


def _with_job_files(
    request: Request, settings: Job, here: bool, rules: Rules, deadline: float, progress: Progress, log: Log | None
) -> Gathered:
    # The readers take longer to import than a check without them takes to run.
    from envdoctor.collect.api.script import read_script_needs
    from envdoctor.collect.api.settings import read_settings_needs
    from envdoctor.collect.launch_interpreter import launch_interpreter
    from envdoctor.collect.vocabulary import read_vocabulary
    from envdoctor.diagnose.configs.findings import config_findings
    from envdoctor.read.defaults import with_defaults
    from envdoctor.read.job import read_job

    reading = read_job(request.job_files, request.command, settings, here=here)
    python = request.python if request.python is not None or not here else launch_interpreter(reading.launch)
    # Python looks beside the script first, and in the working directory only if there is no script.
    as_module = reading.launch is not None and "m" in reading.launch.flags
    folders = [str(Path(name).parent) for name, _ in reading.scripts if not as_module] or ["."]
    environment, told, pasted = _environment(request, python, folders, deadline, progress, log)
    job, setup = with_defaults(replace(reading, job=reading.job.over(told)), environment.packages)
    vocabulary = read_vocabulary(environment.interpreter if here else None, setup, job.model, deadline)
    scripts = [read_script_needs(name, tree) for name, tree in reading.scripts]
    scripts += read_settings_needs(setup.trainer, reading.scripts, job)
    findings = guarded("the configs", lambda: config_findings(setup, job, environment, vocabulary, rules))
    return Gathered(environment, job, findings, [*reading.gaps], scripts, here, pasted=pasted)


def _environment(
    request: Request, python: str | None, folders: Sequence[str], deadline: float, progress: Progress, log: Log | None
) -> tuple[Environment, Job, Pasted | None]:
    """The environment, the job that a paste or the log tells of, and all that the pastes say."""
    pasted = None
    if request.pastes or (log and python is None):
        from envdoctor.read.environment import read_pastes

        pasted = read_pastes(request.pastes, allow_empty=bool(log))
        environment, job = pasted.environment, pasted.job
    else:
        from envdoctor.collect.interpreter import find_interpreter
        from envdoctor.collect.live import collect

        progress("Gathering facts")
        environment, job = collect(find_interpreter(python), deadline, request.cache, folders), Job()
    if log is None:
        return environment, job, pasted
    from envdoctor.read.log.facts import with_log_facts

    return *with_log_facts(log, environment, job), pasted
