"""Puts a job together from its files and its command, each source in its rank."""

import ast
from collections.abc import Sequence
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.frameworks.builder import Statement
from envdoctor.jobs.configs import accelerate, deepspeed
from envdoctor.jobs.configs.references import References
from envdoctor.jobs.configs.settings import layered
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
from envdoctor.model.setup import SIZE_UNKNOWN, Entries, Setup
from envdoctor.model.subsets import only

_WITHOUT_TRAINER = ("torchtune", "llama-recipes", "llamafactory-v1")


class Reading(Struct, frozen=True, kw_only=True):
    """A job before the defaults, which depend on the installed versions."""

    job: Job
    implied: Job  # by the launcher, unless anything says otherwise
    open: Entries  # facts that are set, but not to a known value
    defaults: Defaults | None
    setup: Setup
    launch: Launch | None
    scripts: tuple[tuple[str, ast.Module], ...]
    notebooks: dict[str, Notebook]  # by their name in `scripts`
    gaps: tuple[str, ...]


def read_job(paths: Sequence[str], command: Sequence[str], settings: Job, *, here: bool) -> Reading:
    """`here`: the job is to run on this machine, so its default accelerate config and its model cache count."""
    files = JobFiles(here=here)
    files.add_command(command)
    for path in paths:
        with files.gap_on_error(named_by_user=True):
            files.add(path)
    references, launch = References(files, here=here), files.launch
    if launch:
        references.follow(launch)
    trainer, defaults, understood = read_trainer(files, references)

    assumed = here and not launch and "accelerate" not in files.configs
    flags = launch.flags if launch else {}
    config = _accelerate_config(files, references, trainer, assumed)
    launcher = layered(config, flags if launch and launch.launcher == "accelerate" else {})
    accelerated = read_or_leave_gap(accelerate.read, launcher, files)
    own_engine = _deepspeed_config(files, references, trainer.entries)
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
    ranked = [only(engine_job, {"optimizer"}), trainer.job, engine_job, counted]
    job = _over_accelerate(reduce(Job.over, ranked), accelerated.job.as_assumed() if assumed else accelerated.job)
    if size_unknown(launch, accelerated):
        job = job.over(Job(options={SIZE_UNKNOWN: True}))
    if files.partly_read:
        defaults = None
    setup = Setup(
        accelerate=config,
        accelerate_assumed=assumed,
        launcher=flags,
        launched=launch is not None,
        deepspeed=engine.entries,
        trainer=trainer.entries,
        trainer_job=trainer.job,
        uses_trainer=bool(defaults and defaults.program not in _WITHOUT_TRAINER),
        gpu_limit=gpu_limit(launch, launcher),
        scheduled=bool(launch and set(launch.wrappers) & set(SCHEDULERS)),
        blemishes=tuple(files.blemishes),
    )
    return Reading(
        job=settings.over(with_model(job, settings, trainer, references)),
        implied=implied,
        open=accelerated.open | trainer.open,
        defaults=defaults,
        setup=setup,
        launch=launch,
        scripts=tuple(files.scripts),
        notebooks=files.notebooks,
        gaps=tuple(dict.fromkeys(files.gaps)),
    )


def _accelerate_config(files: JobFiles, references: References, trainer: Statement, assumed: bool) -> Entries:
    launch, given = files.launch, files.configs.get("accelerate", {})
    launches = bool(launch and launch.launcher == "accelerate")
    if launch and launches and (named := launch.flags.get("config_file") or trainer.first("accelerate_config")):
        return references.accelerate_config(named) or given
    path = locate(str(accelerate.default_config_path()))
    applies = launch and launches and references.here and "cpu" not in launch.flags
    if given or not path or not (applies or assumed):
        return given
    try:
        entries = references.read_accelerate(path)
        accelerate.read(entries)
    except EnvdoctorError as error:
        files.partly_read |= not assumed
        files.gaps.append(f"the default accelerate config was not read: {error}")
        return {}
    return entries


def _deepspeed_config(files: JobFiles, references: References, trainer: Entries) -> Entries:
    if "deepspeed" in files.configs:
        return files.configs["deepspeed"]
    for key in ("deepspeed", "deepspeed_config", "dist_config.config_file"):
        if table := references.table(trainer, key):
            return table
    return {}


def _launchers_deepspeed_config(references: References, accelerated: Statement) -> Entries:
    named = accelerated.first(*accelerate.deepspeed_key("deepspeed_config_file"))
    if named and accelerated.job.facts.get("distributed") == "deepspeed" and (path := references.find(named)):
        return references.parse(path)
    return {}


def _over_accelerate(job: Job, accelerated: Job) -> Job:
    ours, theirs = job.facts.get("distributed"), accelerated.facts.get("distributed")
    if (ours, theirs) == ("fsdp", "fsdp2") and not accelerated.assumed:
        job = only(accelerated, {"distributed"}).over(job)  # the trainer asks for FSDP, and is told which
    elif ours and str(ours).rstrip("2") != str(theirs).rstrip("2"):
        # Its way of sharding is overruled, and the details go with it.
        accelerated = only(accelerated, {"precision", "processes", "nodes", "compile"})
    return job.over(accelerated)
