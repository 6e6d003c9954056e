"""The settings of a job as its configs, flags and scripts spell them, before they become job facts."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.model.job import Job, Value
from envdoctor.model.source import Source

_Unknown = Enum("_Unknown", "UNKNOWN")
UNKNOWN = _Unknown.UNKNOWN  # the value of a setting that is only computed when the job runs
# In characters. What is nested below a longer dotted path is not listed, since each key would repeat the path.
LONGEST_PATH = 200


class Marker(Enum):
    """The key of something that a script or a command was seen to do. No user's setting can have such a key."""

    # From a command or a script. The value names the thing.
    FRAMEWORK = auto()
    TRAINER = auto()
    RECIPE = auto()  # the training recipe that the command names
    HIDDEN_FLAGS = auto()  # a shell variable among a launcher's flags, which may hold any others
    # From a script. The value names the thing.
    DEFAULTS = auto()  # the framework whose defaults the trainer's arguments have
    DISTRIBUTED = auto()  # the strategy with which the script wraps the model itself
    # From a script. The value is true, or UNKNOWN where the script only may do it.
    BUILDS_ARGUMENTS = auto()  # it builds the trainer's arguments itself; true only if that call surely runs
    USES_ACCELERATOR = auto()
    LOADS_MODEL = auto()  # with a from_pretrained of its own
    REGISTERS_MODEL_TYPES = auto()
    ENABLES_CHECKPOINTING = auto()  # on the model, whatever the trainer is told
    TRAINER_RESETS_CHECKPOINTING = auto()  # a trainer that is told not to checkpoint may switch it off again
    PREPARES_FOR_KBIT = auto()  # it calls prepare_model_for_kbit_training; true only if that asks for checkpointing
    UPCASTS = auto()  # some parameters to fp32
    RECASTS = auto()  # the model to any dtype
    QUANTIZES = auto()  # after loading
    FREEZES = auto()  # some parameters
    EVALUATES = auto()  # it calls trainer.evaluate


class Setting(Struct, frozen=True):
    """The value of one setting, and where it is written."""

    value: Any
    source: Source
    strict: bool = False  # a known program reads it, so a value that makes no sense is a mistake
    rank: int = 0  # of two settings that decide one fact, the one of higher rank wins
    assumed: bool = False  # nothing shows that it reaches the library, so its meaning is a guess from its name

    @property
    def place(self) -> str:
        """The name of its source, with the line if that is known."""
        return self.source.place

    @property
    def lower_text(self) -> str:
        """A scalar value in lower case. Empty for any other value."""
        return str(self.value).strip().lower() if isinstance(self.value, Value | float) else ""

    @property
    def is_computed(self) -> bool:
        """Whether a script, a shell or a template gives it its value."""
        return self.value is UNKNOWN or "$" in self.lower_text or "{{" in self.lower_text

    @property
    def is_undecided(self) -> bool:
        """Whether its value is left to be worked out when the job runs."""
        return self.is_computed or self.lower_text == "auto"

    def as_assumed(self) -> "Setting":
        """The same setting, from which facts follow only as guesses."""
        return replace(self, assumed=True)

    def as_decided(self) -> "Setting":
        """The setting without its value, as the source of a fact that holds whatever the value turns out to be."""
        return replace(self, value="")


Key = str | Marker
Settings = dict[Key, Setting]  # a nested setting is also listed by its dotted path


def settings_from(values: Mapping[Key, Any] | Mapping[str, Any], source: Source) -> Settings:
    """Plain values as settings that all have one source."""
    settings: Settings = {}
    for key, value in values.items():
        settings[key] = Setting(value, source)
    return settings


def named(settings: Settings) -> dict[str, Setting]:
    """The settings that have a name, which leaves out the markers."""
    return {key: setting for key, setting in settings.items() if isinstance(key, str)}


def text_in(settings: Settings, key: Key) -> str:
    """The `lower_text` of a setting. Empty if there is no such setting."""
    return settings[key].lower_text if key in settings else ""


def flattened(key: Key, setting: Setting) -> Settings:
    """The setting and, by dotted path, all that is nested in it."""
    settings = {key: setting}
    if isinstance(key, str) and isinstance(setting.value, dict) and len(key) <= LONGEST_PATH:
        for inner, value in setting.value.items():
            settings |= flattened(f"{key}.{inner}", replace(setting, value=value))
    return settings


def nested_in(settings: Settings, key: str) -> Settings:
    """The settings that are nested in the one of this key, by their paths below it."""
    prefix = f"{key}."
    return {path.removeprefix(prefix): setting for path, setting in named(settings).items() if path.startswith(prefix)}


def layered(*weakest_first: Settings) -> Settings:
    """Several tables as one, in which each setting has the rank of its table."""
    return {
        key: replace(setting, rank=rank) for rank, table in enumerate(weakest_first) for key, setting in table.items()
    }


class RawConfigs(Struct, frozen=True, kw_only=True):
    """The settings of each program that takes part in a job, for the checks of the configs themselves."""

    accelerate: Settings = {}
    accelerate_assumed: bool = False  # nothing shows that `accelerate launch` is given this config
    launcher: Settings = {}  # the launcher's flags
    launched: bool = False  # the command is known, so there are no other flags
    deepspeed: Settings = {}
    trainer: Settings = {}
    trainer_job: Job = Job()  # what the trainer alone would do, without launcher or DeepSpeed config
    uses_trainer: bool = False  # the job certainly uses transformers' Trainer, or one built on it
    gpu_limit: Setting | None = None  # how many GPUs of a node the command or its allocation leaves to the job
    scheduled: bool = False  # the job runs on a node that a scheduler picks
    whitespace_errors: tuple[Setting, ...] = ()  # what had to be corrected before a config could be parsed


class Vocabulary(Struct, frozen=True):
    """The names that the installed libraries accept. Empty where that is unknown."""

    accelerate_keys: frozenset[str] = frozenset()
    model_types: frozenset[str] = frozenset()
    tokenizer_classes: frozenset[str] = frozenset()
