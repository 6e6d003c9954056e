"""The types and helpers with which a framework states its defaults."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from envdoctor.model.job import Job, Value
from envdoctor.model.settings import Settings
from envdoctor.model.source import Source
from envdoctor.model.versions import Placement, numbers, place

# Every feature is off.
PLAIN_TRAINING: Mapping[str, Value] = {
    "quantization": "none",
    "peft": "none",
    "gradient_checkpointing": False,
    "gradient_accumulation": 1,
    "compile": False,
    "evaluation": False,
    "resume": False,
}


class Default(NamedTuple):
    """Facts that hold unless the job says otherwise. Of two rows that give one fact, the later wins."""

    facts: Mapping[str, Value]
    versions: str | None = None  # the row applies only where the framework's version is known to lie in this range
    when: Callable[[Settings], bool] | None = None  # and only to these settings


class DefaultsContext(NamedTuple):
    """What the default dtype of the weights may depend on."""

    job: Job  # with the rows of defaults applied
    settings: Settings
    packages: Mapping[str, str]
    checkpoint_dtype: Job  # has the `weights_dtype` in which the model is stored, if that is known


def plain_training_except(*keys: str) -> dict[str, Value]:
    """PLAIN_TRAINING without these facts."""
    return {key: value for key, value in PLAIN_TRAINING.items() if key not in keys}


def is_installed(package: str, versions: str, packages: Mapping[str, str]) -> bool:
    """Whether the package's version is known to lie in a range."""
    return place(packages.get(package), versions) is Placement.INSIDE


def default_job(package: str, packages: Mapping[str, str], facts: Mapping[str, Value | None]) -> Job:
    """A job of facts whose source is a default of the installed release of a package. A fact of None is left out."""
    release = ".".join(map(str, numbers(packages.get(package, ""))[:2]))
    name = f"{package} {release} default" if release else f"{package} default"
    return Job.stated_by(Source("default", name), facts)
