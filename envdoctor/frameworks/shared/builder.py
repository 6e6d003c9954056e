"""The builder with which a reader turns one program's settings into job facts."""

from collections.abc import Mapping

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.fact_spec import FactSpec
from envdoctor.model.job import OTHER, SWITCH_SPELLINGS, Job, Value
from envdoctor.model.settings import Key, Setting, Settings

_NOT_IN_USE = ("", "no", "none", "false", "0", "0.0")


class JobBuilder:
    """Collects the job facts that one program's settings state. A fact that is set twice keeps the later value.

    `setting`, `text` and `switch` look settings up. `set`, `copy`, `choose` and their like state facts. A fact whose
    value cannot be known is left *open*: it has no value, and no default fills it in.

    The table of facts is a parameter, because that table is built from the frameworks that use the builder.
    """

    def __init__(self, settings: Settings, specs: Mapping[str, FactSpec]) -> None:
        self.settings = settings
        self.job = Job()
        self.open: dict[str, Setting] = {}  # each open fact, and the setting that leaves it so
        self.mistakes: list[str] = []  # values that make no sense, each with its place
        self._specs = specs

    def setting(self, *keys: Key) -> Setting | None:
        """The strongest of these settings that has a value: by rank, then a decided one, then the first named."""
        given = [setting for key in keys if (setting := self.settings.get(key)) and setting.value not in (None, "")]
        return max(given, key=lambda setting: (setting.rank, not setting.is_undecided), default=None)

    def text(self, *keys: Key) -> str:
        """The `lower_text` of the strongest of these settings. Empty if none has a value."""
        setting = self.setting(*keys)
        return setting.lower_text if setting else ""

    def switch(self, key: str) -> bool | None:
        """Whether a setting is on. None if it is missing, undecided or no switch."""
        setting = self.setting(key)
        if setting is None or setting.is_undecided:
            return None
        if setting.strict and setting.lower_text not in SWITCH_SPELLINGS:
            self.mistakes.append(f"{setting.place}: {key} must be true or false, not {str(setting.value)[:60]!r}")
        return SWITCH_SPELLINGS.get(setting.lower_text)

    def fact(self, name: str, default: Value | None = None) -> Value | None:
        """The value that a fact has been given so far."""
        return self.job.facts.get(name, default)

    def ignore(self, key: str) -> None:
        """Drop a setting that the program does not act on in the usual way."""
        self.settings = {other: setting for other, setting in self.settings.items() if other != key}

    def set(self, fact: str, value: object, setting: Setting) -> None:
        """State a fact, with a setting as its source. If the setting is undecided, the fact is left open."""
        is_auto_device_map = fact == "device_map" and setting.lower_text == "auto"  # there, "auto" is a real value
        if setting.is_undecided and not is_auto_device_map:
            self.open[fact] = setting
            return
        spec = self._specs[fact]
        try:
            parsed = spec.parse(_as_text(fact, value))
        except EnvdoctorError as error:
            if setting.strict and spec.public:
                self.mistakes.append(f"{setting.place}: {error}")
            self.open[fact] = setting
            return
        if spec.public:
            self.job = Job.stated_by(setting.source, {fact: parsed}, assumed=setting.assumed).over(self.job)
        elif not setting.assumed:
            self.job = self.job.with_private_facts(**{fact: parsed})

    def set_or_other(self, fact: str, setting: Setting, values: Mapping[str, Value]) -> None:
        """Set a fact by a setting that may hold any name, such as a plug-in's. One not in `values` gives `other`."""
        self.set(fact, values.get(setting.lower_text, OTHER), setting)

    def leave_open(self, fact: str, setting: Setting) -> None:
        """Keep any default from filling a fact in, because of a setting. A value that was set stays."""
        self.open[fact] = setting

    def withdraw(self, fact: str, setting: Setting) -> None:
        """Leave a fact open because of a setting, and drop any value that was set."""
        self.job = self.job.without({fact})
        self.open[fact] = setting

    def copy(self, fact: str, *keys: Key, spellings: Mapping[str, Value | None] | None = None) -> None:
        """Set a fact to the value of the strongest of these settings.

        `spellings` translates the program's own words for a value. One that it maps to None states nothing.
        """
        if setting := self.setting(*keys):
            value = (spellings or {}).get(setting.lower_text, setting.value)
            if value is not None:
                self.set(fact, value, setting)

    def copy_all(self, keys_by_fact: Mapping[str, Key | tuple[Key, ...]]) -> None:
        """Copy each fact from its setting, or from the strongest of several."""
        for fact, keys in keys_by_fact.items():
            self.copy(fact, *(keys if isinstance(keys, tuple) else (keys,)))

    def choose(self, fact: str, values: Mapping[str, Value], all_off: Value | None = None) -> None:
        """Set a fact by which of several switches is on, or to `all_off` if those that are given are all off."""
        given = {key: setting for key in values if (setting := self.setting(key))}
        if switched_on := [key for key in given if self.switch(key)]:
            strongest = max(switched_on, key=lambda key: given[key].rank)
            self.set(fact, values[strongest], given[strongest])
        elif undecided := [setting for key, setting in given.items() if self.switch(key) is None]:
            self.open[fact] = undecided[0]
        elif given and all_off is not None:
            self.set(fact, all_off, next(iter(given.values())))

    def set_if_used(self, fact: str, *keys: Key) -> None:
        """Set a switch by whether any of these settings holds something: a path, a strategy, a share."""

        def strength(setting: Setting) -> tuple[bool, bool]:
            """A setting in use outranks an undecided one, and that one which is off."""
            surely_used = setting.lower_text not in _NOT_IN_USE and not setting.is_undecided
            return surely_used, setting.is_undecided

        if given := [setting for key in keys if (setting := self.setting(key))]:
            strongest = max(given, key=strength)
            self.set(fact, strongest.lower_text not in _NOT_IN_USE, strongest)

    def set_offload(self, optimizer: Setting | None, parameters: Setting | None) -> None:
        """Set the facts about offloading. Each setting is a device or a switch that moves one part off the GPU."""
        parts = {"offload_optimizer": optimizer, "offload_parameters": parameters}
        given = {fact: setting for fact, setting in parts.items() if setting}
        is_offloaded = {fact: setting.lower_text not in ("none", "false") for fact, setting in given.items()}
        # A part that is offloaded comes last, so that it decides `offload`.
        for fact in sorted(given, key=is_offloaded.__getitem__):
            self.set(fact, is_offloaded[fact], given[fact])
            self.set("offload", is_offloaded[fact], given[fact])


def _as_text(fact: str, value: object) -> str:
    if not isinstance(value, Value | float):
        raise EnvdoctorError(f"{fact} cannot be a {type(value).__name__}")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
