"""Finds the model that a job names, and adds what its files say."""

from envdoctor.jobs import model_files
from envdoctor.jobs.configs.dialects import dialect_of
from envdoctor.jobs.configs.references import References
from envdoctor.jobs.paths import locate
from envdoctor.jobs.trainer import TrainerSettings
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job
from envdoctor.model.settings import Setting


def with_model(job: Job, overrides: Job, trainer: TrainerSettings, references: References) -> Job:
    model = references.files.model
    if not model.model:
        named = overrides.over(job)
        setting = Setting(named.facts["model"], named.sources["model"]) if "model" in named.facts else None
        if "model" not in overrides.facts and (checkpoint_key := dialect_of(trainer.dialect).checkpoint_key):
            setting = trainer.builder.first(checkpoint_key) or setting
        model = _find_model(setting, references) if setting else Job()
        if "model" in named.assumed:
            model = model.as_assumed()
    # A checkpoint that is quantized stays so, though the job quantizes nothing itself.
    return model.only({"quantization"}).over(job).over(model)


def _find_model(setting: Setting, references: References) -> Job:
    name = str(setting.value)
    try:
        folder = locate(name, folder=references.folder, beside=setting.source.path, exists=model_files.is_model_folder)
        folder = folder or (model_files.cached_folder(name) if references.here else None)
        return model_files.read_model_folder(folder) if folder else Job()
    except EnvdoctorError as error:
        references.files.gaps.append(f"the model was not read: {error}")
        return Job()
