"""Finds the model that a job names, and adds what its files say."""

from envdoctor.frameworks.builder import Statement
from envdoctor.jobs import model_files
from envdoctor.jobs.configs.references import References
from envdoctor.jobs.paths import locate
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job
from envdoctor.model.setup import Entry
from envdoctor.model.subsets import only


def with_model(job: Job, settings: Job, trainer: Statement, references: References) -> Job:
    model = references.files.model
    if not model.model:
        named = settings.over(job)
        entry = Entry(named.facts.get("model", ""), named.sources.get("model", ""))
        if "model" not in settings.facts:
            entry = trainer.first("checkpointer.checkpoint_dir") or entry  # torchtune's `model` is a builder
        model = _find_model(entry, references)
        if "model" in named.assumed:
            model = model.as_assumed()
    # A checkpoint that is quantized stays so, though the job quantizes nothing itself.
    return only(model, {"quantization"}).over(job).over(model)


def _find_model(entry: Entry, references: References) -> Job:
    name = str(entry.value)
    try:
        folder = locate(name, folder=references.folder, beside=entry.source, exists=model_files.is_model_folder)
        folder = folder or (model_files.cached_folder(name) if references.here else None)
        return model_files.read_model_folder(folder) if folder else Job()
    except EnvdoctorError as error:
        references.files.gaps.append(f"the model was not read: {error}")
        return Job()
