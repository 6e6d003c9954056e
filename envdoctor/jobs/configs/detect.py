"""Tells by its content whose config a file is."""

from collections.abc import Iterable

from envdoctor.frameworks import FRAMEWORKS, transformers
from envdoctor.frameworks.shared.framework import Framework
from envdoctor.jobs.configs.dialects import config_confidence
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.settings import Settings, named

OWN = "own"  # the kind of a config that only the user's script understands
TRAINER_KINDS = tuple(framework.name for framework in FRAMEWORKS if framework.dialect)
_DEEPSPEED = ("zero_optimization", "train_micro_batch_size_per_gpu", "fp16.enabled", "bf16.enabled", "steps_per_print")
_MODEL = ("model_type", "architectures")
# Scripts of all kinds have settings with these names.
_COMMON = (
    *("base_model", "cutoff_len", "quantization_bit", "lora_target", "lora_r", "learning_rate", "lr", "output_dir"),
    *("epochs", "num_epochs", "batch_size", "dataset", "data_path", "train_file"),
)


def kind_of(settings: Settings) -> str | None:
    """The program that a config looks as if it were written for: a framework's name, or another kind of config."""

    def count(keys: Iterable[str]) -> int:
        return sum(key in settings for key in keys)

    trains = count((*transformers.CONFIG_KEYS, *_COMMON))
    if "distributed_type" in settings and ("compute_environment" in settings or not trains):
        return "accelerate"
    if "compute_environment" in settings:
        place = next(iter(settings.values())).place
        raise EnvdoctorError(f"{place}: this accelerate config has no distributed_type, which accelerate requires")
    if framework := _framework_of_config(settings):
        return framework.name
    if count(_DEEPSPEED) and not trains:
        return "deepspeed"
    if count(_COMMON) and not count(("architectures", "transformers_version")):
        return OWN
    return "model" if count(_MODEL) else None


def _framework_of_config(config: Settings) -> Framework | None:
    """The framework that fits best. Others borrow the keys of transformers, so that is taken only if none fits."""
    others = [framework for framework in FRAMEWORKS if framework is not transformers.FRAMEWORK]
    best = max(others, key=lambda framework: config_confidence(framework, config))
    return next(
        (framework for framework in (best, transformers.FRAMEWORK) if config_confidence(framework, config)), None
    )


def unrecognised(settings: Settings, name: str) -> EnvdoctorError:
    """The error about a config that is of no known kind."""
    keys = [key for key in named(settings) if "." not in key]
    more = ", ..." if len(keys) > 4 else ""
    found = f"its keys ({', '.join(keys[:4])[:80]}{more})" if keys else "it is empty, so its keys"
    line = settings[keys[0]].source.line if keys else 1
    expected = ["distributed_type (accelerate)", "zero_optimization (DeepSpeed)"]
    for framework in FRAMEWORKS:
        if framework.dialect and framework.dialect.typical_key:
            expected.append(f"{framework.dialect.typical_key} ({framework.title})")
    return EnvdoctorError(
        f"{name} is not a config that envdoctor knows: from line {line} on, {found} include none of "
        f"{', '.join(expected)} or model_type (a model)"
    )
