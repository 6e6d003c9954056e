"""Tells which program a config or a set of flags is written for, and runs that program's reader."""

from collections.abc import Callable, Iterable

from envdoctor.facts import ALL_FACTS
from envdoctor.frameworks import FRAMEWORKS, transformers
from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.frameworks.shared.framework import Dialect, Framework
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.settings import Settings, named

# The kind of a config is one of these, or "accelerate", "deepspeed" or "model".
SCRIPT_CONFIG = "script"  # only the user's own script understands it
FRAMEWORK_CONFIGS = tuple(framework.name for framework in FRAMEWORKS if framework.dialect)

_DEEPSPEED_KEYS = (
    "zero_optimization",
    "train_micro_batch_size_per_gpu",
    "fp16.enabled",
    "bf16.enabled",
    "steps_per_print",
)
# Scripts of all kinds have settings with these names.
_COMMON_KEYS = (
    *("base_model", "cutoff_len", "quantization_bit", "lora_target", "lora_r", "learning_rate", "lr", "output_dir"),
    *("epochs", "num_epochs", "batch_size", "dataset", "data_path", "train_file"),
)
_MOST_KEYS_SHOWN = 4


def read_with(read: Callable[[JobBuilder], None], settings: Settings) -> JobBuilder:
    """Run a reader over one program's settings, and return the builder with the job facts that it found."""
    builder = JobBuilder(settings, ALL_FACTS)
    read(builder)
    return builder


def dialect_of(framework: Framework) -> Dialect:
    """How a framework's settings are read: in its own dialect, or else in that of transformers."""
    return framework.dialect or transformers.DIALECT


def framework_of_flags(flags: Settings) -> Framework:
    """The framework whose flags these look like. Without any sign of another, that is transformers."""
    return next((framework for framework in FRAMEWORKS if framework.recognise_flags(flags)), transformers.FRAMEWORK)


def config_kind(config: Settings) -> str | None:
    """The kind of config that these keys suggest. None if they suggest none."""

    def has_any(keys: Iterable[str]) -> bool:
        return any(key in config for key in keys)

    has_training_keys = has_any((*transformers.CONFIG_KEYS, *_COMMON_KEYS))
    if "distributed_type" in config and ("compute_environment" in config or not has_training_keys):
        return "accelerate"
    if "compute_environment" in config:
        place = next(iter(config.values())).place
        raise EnvdoctorError(f"{place}: this accelerate config has no distributed_type, which accelerate requires")
    if framework := _framework_of_config(config):
        return framework.name
    if has_any(_DEEPSPEED_KEYS) and not has_training_keys:
        return "deepspeed"
    if has_any(_COMMON_KEYS) and not has_any(("architectures", "transformers_version")):
        return SCRIPT_CONFIG
    return "model" if has_any(("model_type", "architectures")) else None


def _framework_of_config(config: Settings) -> Framework | None:
    """The framework that fits best. Others borrow the keys of transformers, so that is taken only if none fits."""
    others = [framework for framework in FRAMEWORKS if framework is not transformers.FRAMEWORK]
    best = max(others, key=lambda framework: framework.recognise_config(config))
    if best.recognise_config(config):
        return best
    return transformers.FRAMEWORK if transformers.FRAMEWORK.recognise_config(config) else None


def unknown_config_error(config: Settings, name: str) -> EnvdoctorError:
    """The error about a config that is of no known kind."""
    keys = [key for key in named(config) if "." not in key]
    found = "It has no keys."
    if keys:
        shown = ", ".join(keys[:_MOST_KEYS_SHOWN])[:80]
        if len(keys) > _MOST_KEYS_SHOWN:
            shown += " and others"
        found = f"From line {config[keys[0]].source.line} on, it sets {shown}."
    expected = ["distributed_type (accelerate)", "zero_optimization (DeepSpeed)"]
    for framework in FRAMEWORKS:
        if framework.dialect and framework.dialect.typical_key:
            expected.append(f"{framework.dialect.typical_key} ({framework.title})")
    return EnvdoctorError(
        f"{name} is not a config that envdoctor knows. {found} "
        f"A known config has a key such as {', '.join(expected)} or model_type (a model's config.json)."
    )
