"""From what was asked to what is checked: the environment, the job, and what reading them has found."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from envdoctor.apidrift.checks import API_DRIFT, ApiDrift, installed_api_drift, recorded_api_drift
from envdoctor.apidrift.model import Script
from envdoctor.facts import in_table_order
from envdoctor.installed.missing_libraries import missing_libraries
from envdoctor.jobs.configs.accelerate import default_config_path
from envdoctor.jobs.set_option import read_settings
from envdoctor.model.check import Context, JobVariables
from envdoctor.model.crash import CrashGuard
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError, RefusedInputError
from envdoctor.model.failure import Log
from envdoctor.model.job import Job
from envdoctor.model.paste import Pasted
from envdoctor.model.rule import Rules
from envdoctor.pipeline.request import Progress, Request
from envdoctor.runtime.cache import Cache

if TYPE_CHECKING:
    from envdoctor.installed.interpreter.launch import Choice
    from envdoctor.jobs.reader import ParsedJob


class Gathered(NamedTuple):
    """The context for the checks, and what else was learnt on the way to it."""

    context: Context
    gaps: list[str]  # what could not be read
    scripts: Sequence[Script] = ()
    is_local: bool = False  # the environment is this machine's
    data_date: str | None = None
    pasted: Pasted | None = None  # None for a live environment


def as_launched(request: Request) -> AbstractContextManager[None]:
    """Runs a check with the variables that the launch command sets, as the job would run."""
    if not request.command or request.pastes:
        return nullcontext()
    from envdoctor.installed.interpreter.variables import launch_variables
    from envdoctor.jobs.launch.command import command_start

    return launch_variables(command_start(request.command))


def with_api_drift(gathered: Gathered, cache: Cache, deadline: float) -> Gathered:
    """Follows the job through its libraries. This is the slow part of gathering, so it may run beside the probes."""
    context = gathered.context

    def follow() -> ApiDrift:
        if gathered.is_local:
            return installed_api_drift(context.environment, context.job, gathered.scripts, cache, deadline)
        return recorded_api_drift(context.environment, context.job, gathered.scripts)

    guard = CrashGuard()
    drift = guard.run(API_DRIFT.subject, follow, ApiDrift(context.environment))
    context = replace(
        context, environment=drift.environment, api_drift=drift.predicted, crashes=context.crashes + guard.crashes
    )
    return gathered._replace(context=context, gaps=[*gathered.gaps, *drift.gaps], data_date=drift.data_date)


def gather_facts(
    request: Request, rules: Rules, deadline: float, progress: Progress, log: Log | None = None
) -> Gathered:
    here = request.python is not None if log else not request.pastes  # does the job run on this machine?
    settings = read_settings(request.settings)
    has_default_config = here and os.path.isfile(default_config_path())  # noqa: PTH113 - never raises
    if request.job_files or request.command or has_default_config or settings.facts.keys() & {"model", "processes"}:
        return _with_job_files(request, settings, here, rules, deadline, progress, log)
    environment, told, pasted = _environment(request, request.python, ["."], deadline, progress, log)
    job = in_table_order(settings.over(told))
    environment, gaps = _with_checkouts(environment, job, ["."] if here else [], [], here, deadline)
    variables = _job_variables(request, None) if here and log is None else None
    context = Context(environment=environment, job=job, rules=rules, variables=variables)
    return Gathered(context, gaps, is_local=here, pasted=pasted)


def _with_job_files(
    request: Request, settings: Job, here: bool, rules: Rules, deadline: float, progress: Progress, log: Log | None
) -> Gathered:
    # The readers take longer to import than a check without them takes to run.
    from envdoctor.apidrift.usercode.needs import read_needs
    from envdoctor.apidrift.vocabulary import read_vocabulary
    from envdoctor.jobs.defaults import with_defaults

    reading = _read_job(request, settings, here)
    # Python looks beside the script first, and in the working directory only if there is no script.
    as_module = reading.launch is not None and "m" in reading.launch.flags
    working = reading.launch.folder if reading.launch and "$" not in reading.launch.folder else ""
    folders = [str(Path(name).parent) for name, _ in reading.scripts if not as_module] or [working or "."]
    if here and request.python is None:
        environment, gaps = _jobs_own_environment(request, reading, folders, deadline, progress)
        told, pasted, here = Job(), None, environment.interpreter is not None
    else:
        (environment, told, pasted), gaps = _environment(request, request.python, folders, deadline, progress, log), []
    job, setup = with_defaults(replace(reading, job=reading.job.over(told)), environment.packages)
    job = in_table_order(job)
    path = [*folders, *_pythonpath(reading)]
    files = [*request.job_files, *dict(reading.scripts), *(setting.source.path for setting in setup.trainer.values())]
    environment, from_source = _with_checkouts(environment, job, path, files, here, deadline)
    vocabulary = read_vocabulary(environment.interpreter if here else None, setup, job.model, deadline)
    environment, scripts, unread = read_needs(reading, setup, job, environment, path)
    variables = _job_variables(request, reading) if here and log is None else None
    context = Context(
        environment=environment, job=job, rules=rules, configs=setup, vocabulary=vocabulary, variables=variables
    )
    return Gathered(context, [*gaps, *reading.gaps, *from_source, *unread], scripts, here, pasted=pasted)


def _job_variables(request: Request, reading: "ParsedJob | None") -> JobVariables:
    """The variables that the launch gives the job, or envdoctor's own where no launch is known."""
    scripts = [tree for _, tree in reading.scripts] if reading else []
    launch = reading.launch if reading else None
    if launch is None:
        return JobVariables(values=dict(os.environ), scripts=scripts, probed=not request.no_probes)
    typed = launch.start.typed_variables
    return JobVariables(
        values=launch.variables,
        set_in_files=frozenset(name for name, value in launch.variables.items() if value != typed.get(name)),
        scripts=scripts,
        scheduled=not {"sbatch", "srun", "qsub"}.isdisjoint(launch.wrappers),
        probed=not request.no_probes,
    )


def _read_job(request: Request, settings: Job, here: bool) -> "ParsedJob":
    """The readers leave a gap for each part that they cannot read. If the whole fails, the stack is still judged."""
    from envdoctor.jobs.files import unread_gap
    from envdoctor.jobs.reader import read_job

    try:
        return read_job(request.job_files, request.command, settings, here=here)
    except RefusedInputError:
        raise
    except EnvdoctorError as error:
        return replace(read_job((), (), settings, here=False), gaps=(unread_gap(error),))


def _jobs_own_environment(
    request: Request, reading: "ParsedJob", folders: Sequence[str], deadline: float, progress: Progress
) -> tuple[Environment, list[str]]:
    """The environment that the launch would run in, and any gap. It is empty where no interpreter is the job's."""
    choice = _choice(request, reading, deadline)
    unchecked = [f"The job's environment was not checked: {choice.advice}"]
    if choice.certainty == "unknown":
        return Environment(), unchecked
    environment = _environment(request, choice.python, folders, deadline, progress, None)[0]
    if choice.certainty == "guess" and environment.lacks("torch"):  # then the guess was wrong
        return Environment(), unchecked
    gap = f"The job's own interpreter was not checked, only the one that is likely to be it: {choice.reason}"
    return environment, [gap] if choice.reason else []


def _choice(request: Request, reading: "ParsedJob", deadline: float) -> "Choice":
    from envdoctor.installed.interpreter.launch import Choice, launch_interpreter
    from envdoctor.jobs.launch.command import command_start

    if request.command:
        return launch_interpreter(command_start(request.command), deadline)
    return launch_interpreter(reading.launch.start, deadline, is_command=False) if reading.launch else Choice()


def _pythonpath(reading: "ParsedJob") -> list[str]:
    if reading.launch is None:
        return []
    entries = reading.launch.variables.get("PYTHONPATH", "").split(os.pathsep)
    return [str(Path(reading.launch.folder, entry)) for entry in entries if entry and "$" not in entry]


def _with_checkouts(
    environment: Environment, job: Job, folders: Sequence[str], files: Sequence[str], here: bool, deadline: float
) -> tuple[Environment, list[str]]:
    """Looks for the source of each library that the job needs and that is not installed."""
    missing = [*(["torch"] if here and environment.lacks("torch") else []), *missing_libraries(environment, job)]
    if not missing:
        return environment, []
    from envdoctor.installed.checkouts import with_checkouts
    from envdoctor.installed.interpreter.find import describe

    path = describe(environment.interpreter, deadline).path if here and environment.interpreter else ()
    return with_checkouts(environment, missing, [*folders, *path], list(dict.fromkeys(files)))


def _environment(
    request: Request, python: str | None, folders: Sequence[str], deadline: float, progress: Progress, log: Log | None
) -> tuple[Environment, Job, Pasted | None]:
    """The environment, the job that a paste or the log tells of, and all that the pastes say."""
    pasted = None
    if request.pastes or (log and python is None):
        from envdoctor.sources.reader import read_pastes

        pasted = read_pastes(request.pastes, allow_empty=bool(log))
        environment, job = pasted.environment, pasted.job
    else:
        from envdoctor.installed.interpreter.find import find_interpreter
        from envdoctor.pipeline.live import collect

        progress("Gathering facts")
        environment, job = collect(find_interpreter(python), deadline, request.cache, folders), Job()
    if log is None:
        return environment, job, pasted
    from envdoctor.pipeline.log_facts import with_log_facts

    return *with_log_facts(log, environment, job), pasted
