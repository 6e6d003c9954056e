"""The settings of a job as its files and command spell them, for the checks of the configs themselves."""

from enum import Enum
from typing import Any

from msgspec import Struct

from envdoctor.model.job import Job, Origin

_Unknown = Enum("_Unknown", "UNKNOWN")
UNKNOWN = _Unknown.UNKNOWN  # the value of a setting that is only computed when the job runs
SIZE_UNKNOWN = "size_unknown"  # an option of a job: where `nodes` or `processes` is missing, it could be any number
ON_CPU = "on_cpu"  # an option of a job: it tells the trainer or the launcher to leave the GPUs alone
BUILDS_ARGUMENTS = (
    "@builds"  # a script has a hand in the trainer's arguments; true if a call that surely runs builds them
)


def is_uncounted(job: Job) -> bool:
    return SIZE_UNKNOWN in job.options and not job.facts.keys() >= {"nodes", "processes"}


class Entry(Struct, frozen=True):
    """One setting, and where it is written."""

    value: Any
    source: str
    line: int | None = None
    strict: bool = False  # a known program reads it, so a value that makes no sense is a mistake
    rank: int = 0  # the higher one wins
    assumed: bool = False  # nothing shows that it reaches the library, so its meaning is a guess from its name
    origin: Origin = "stated"

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source


Entries = dict[str, Entry]  # a nested setting is also listed by its dotted path


class Setup(Struct, frozen=True, kw_only=True):
    accelerate: Entries = {}
    accelerate_assumed: bool = False  # nothing shows that `accelerate launch` is given this config
    launcher: Entries = {}  # its flags
    launched: bool = False  # the command is known, so there are no other flags
    deepspeed: Entries = {}
    trainer: Entries = {}
    trainer_job: Job = Job()  # what the trainer alone would do, without launcher or DeepSpeed config
    uses_trainer: bool = False  # certainly transformers' Trainer, or one built on it
    gpu_limit: Entry | None = None  # how many GPUs of a node the command or its allocation leaves to the job
    scheduled: bool = False  # it runs on a node that a scheduler picks
    blemishes: tuple[Entry, ...] = ()  # what had to be mended before a config could be read


class Vocabulary(Struct, frozen=True):
    """The names that the installed libraries accept. Empty where that is unknown."""

    accelerate_keys: frozenset[str] = frozenset()
    model_types: frozenset[str] = frozenset()
    tokenizer_classes: frozenset[str] = frozenset()
