"""Puts a job together from its files and its command, each source in its rank."""

import ast
from collections.abc import Sequence
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.jobs.configs import accelerate, deepspeed
from envdoctor.jobs.configs.dialects import read_with
from envdoctor.jobs.configs.references import References
from envdoctor.jobs.files import JobFiles
from envdoctor.jobs.launch.command import SCHEDULERS
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.jobs.launch.processes import (
    doubt_hidden_counts,
    gpu_limit,
    implied_by_accelerate,
    process_facts,
    size_unknown,
)
from envdoctor.jobs.model import with_model
from envdoctor.jobs.paths import locate
from envdoctor.jobs.script.notebook import Notebook
from envdoctor.jobs.trainer import Defaults, read_or_leave_gap, read_trainer
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job
from envdoctor.model.settings import RawConfigs, Setting, Settings, layered


class ParsedJob(Struct, frozen=True, kw_only=True):
    """A job before the defaults, which depend on the installed versions."""

    job: Job
    implied: Job  # by the launcher, unless anything says otherwise
    open: dict[str, Setting]  # facts that are set, but not to a known value
    defaults: Defaults | None
    setup: RawConfigs
    launch: Launch | None
    scripts: tuple[tuple[str, ast.Module], ...]
    notebooks: dict[str, Notebook]  # by their name in `scripts`
    gaps: tuple[str, ...]


def read_job(paths: Sequence[str], command: Sequence[str], overrides: Job, *, here: bool) -> ParsedJob:
    """`here`: the job is to run on this machine, so its default accelerate config and its model cache count."""
    files = JobFiles(here=here)
    files.add_command(command)
    for path in paths:
        with files.gap_on_error(named_by_user=True):
            files.add(path)
    references, launch = References(files, here=here), files.launch
    if launch:
        references.follow(launch)
    trainer_settings = read_trainer(files, references)
    trainer, dialect, defaults, understood = trainer_settings

    assumed = here and not launch and "accelerate" not in files.configs
    flags = launch.flags if launch else {}
    config = _accelerate_config(files, references, trainer, assumed)
    launcher = layered(config, flags if launch and launch.launcher == "accelerate" else {})
    accelerated = read_or_leave_gap(accelerate.read, launcher, files)
    own_engine = files.configs.get("deepspeed") or references.deepspeed_config(trainer.settings, dialect)
    engine_config = own_engine or _launchers_deepspeed_config(references, accelerated)
    engine = read_or_leave_gap(deepspeed.read, engine_config, files)
    counted, implied = Job(), Job()
    if launch and launch.launcher == "accelerate":
        doubt_hidden_counts(launch, accelerated, config)
        implied = implied_by_accelerate(launch, accelerated)
    elif launch:
        counted, implied = process_facts(launch, files.scripts)

    if not understood and implied.facts.get("distributed") == "ddp":  # the ranks may as well shard the model
        implied = replace(implied, assumed=implied.assumed | {"distributed"})

    # Only `accelerate launch` reads its config.
    assumed = assumed or bool(launch and launch.launcher != "accelerate")
    engine_job = engine.job.as_assumed() if assumed and not own_engine else engine.job
    # DeepSpeed builds the optimizer that its own config names, and the trainer's is not used.
    ranked = [engine_job.only({"optimizer"}), trainer.job, engine_job, counted]
    job = _over_accelerate(reduce(Job.over, ranked), accelerated.job.as_assumed() if assumed else accelerated.job)
    if size_unknown(launch, accelerated):
        job = job.with_private_facts(size_unknown=True)
    if files.partly_read:
        defaults = None
    setup = RawConfigs(
        accelerate=config,
        accelerate_assumed=assumed,
        launcher=flags,
        launched=launch is not None,
        deepspeed=engine.settings,
        trainer=trainer.settings,
        trainer_job=trainer.job,
        uses_trainer=bool(defaults and defaults.uses_trainer),
        gpu_limit=gpu_limit(launch, launcher),
        scheduled=bool(launch and set(launch.wrappers) & set(SCHEDULERS)),
        whitespace_errors=tuple(files.whitespace_errors),
    )
    return ParsedJob(
        job=overrides.over(with_model(job, overrides, trainer_settings, references)),
        implied=implied,
        open=accelerated.open | trainer.open,
        defaults=defaults,
        setup=setup,
        launch=launch,
        scripts=tuple(files.scripts),
        notebooks=files.notebooks,
        gaps=tuple(dict.fromkeys(files.gaps)),
    )


def _accelerate_config(files: JobFiles, references: References, trainer: JobBuilder, assumed: bool) -> Settings:
    launch, given = files.launch, files.configs.get("accelerate", {})
    launches = bool(launch and launch.launcher == "accelerate")
    if launch and launches and (named := launch.flags.get("config_file") or trainer.first("accelerate_config")):
        return references.accelerate_config(named) or given
    path = locate(str(accelerate.default_config_path()))
    applies = launch and launches and references.here and "cpu" not in launch.flags
    if given or not path or not (applies or assumed):
        return given
    try:
        settings = references.read_accelerate(path)
        read_with(accelerate.read, settings)
    except EnvdoctorError as error:
        files.partly_read |= not assumed
        files.gaps.append(f"the default accelerate config was not read: {error}")
        return {}
    return settings


def _launchers_deepspeed_config(references: References, accelerated: JobBuilder) -> Settings:
    named = accelerated.first(*accelerate.deepspeed_key("deepspeed_config_file"))
    if named and accelerated.job.facts.get("distributed") == "deepspeed" and (path := references.find(named)):
        return references.parse(path)
    return {}


def _over_accelerate(job: Job, accelerated: Job) -> Job:
    ours, theirs = job.facts.get("distributed"), accelerated.facts.get("distributed")
    if (ours, theirs) == ("fsdp", "fsdp2") and not accelerated.assumed:
        job = accelerated.only({"distributed"}).over(job)  # the trainer asks for FSDP, and is told which
    elif ours and str(ours).rstrip("2") != str(theirs).rstrip("2"):
        # Its way of sharding is overruled, and the details go with it.
        accelerated = accelerated.only({"precision", "processes", "nodes", "compile"})
    return job.over(accelerated)
