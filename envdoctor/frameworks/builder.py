"""The few ways in which settings become job facts."""

from collections.abc import Mapping

from msgspec.structs import replace

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import SWITCH_SPELLINGS, Job, Value, parse_fact
from envdoctor.model.setup import UNKNOWN, Entries, Entry
from envdoctor.model.subsets import without

# Each option is spelled like some job fact.
_OPTIONS = {
    "lora_rank": "batch_size",
    "quant_storage": "weights_dtype",
    "use_reentrant": "compile",
    "offload_optimizer": "offload",
    "offload_parameters": "offload",
}


def word(entry: Entry | None) -> str:
    """A scalar in lower case; empty for anything else."""
    return str(entry.value).strip().lower() if entry and isinstance(entry.value, Value | float) else ""


def undecided(entry: Entry) -> bool:
    """Is it left to be worked out when the job runs?"""
    return is_computed(entry) or word(entry) == "auto"


def is_computed(entry: Entry) -> bool:
    """Does a script, a shell or a template give it its value?"""
    return entry.value is UNKNOWN or "$" in word(entry) or "{{" in word(entry)


class Statement:
    """Gathers what one program's settings say. Of two sayings about one fact, the later stands."""

    def __init__(self, entries: Entries) -> None:
        self.entries = entries
        self.job = Job()
        self.open: Entries = {}  # facts that are set, but not to a known value: no default applies to them
        self.mistakes: list[str] = []  # values that make no sense, each with its place

    def first(self, *keys: str) -> Entry | None:
        """The strongest of these settings that has a value, a decided one if it is a tie."""
        given = [entry for key in keys if (entry := self.entries.get(key)) and entry.value not in (None, "")]
        return max(given, key=lambda entry: (entry.rank, not undecided(entry)), default=None)

    def switch(self, key: str) -> bool | None:
        entry = self.first(key)
        if entry is None or undecided(entry):
            return None
        if entry.strict and word(entry) not in SWITCH_SPELLINGS:
            self.mistakes.append(f"{entry.place}: {key} must be true or false, not {str(entry.value)[:60]!r}")
        return SWITCH_SPELLINGS.get(word(entry))

    def say(self, fact: str, value: object, entry: Entry) -> None:
        """State a fact, or an option, on the strength of an entry."""
        if undecided(entry) and not (fact == "device_map" and word(entry) == "auto"):
            self.open[fact] = entry
            return
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        try:
            if not isinstance(value, Value | float):
                raise EnvdoctorError(f"{fact} cannot be a {type(value).__name__}")
            parsed = parse_fact(_OPTIONS.get(fact, fact), str(value))
        except EnvdoctorError as error:
            if entry.strict and fact not in _OPTIONS:
                self.mistakes.append(f"{entry.place}: {error}")
            self.open[fact] = entry
            return
        if fact not in _OPTIONS:
            said = Job.stated_by(entry.source, {fact: parsed}, assumed=entry.assumed, origin=entry.origin)
            self.job = said.over(self.job)
        elif not entry.assumed:
            self.job = Job(options={fact: parsed}).over(self.job)

    def withdraw(self, fact: str, entry: Entry) -> None:
        """Leave a fact open, whatever was said about it."""
        self.job = replace(without(self.job, {fact}), options=self.job.options)
        self.open[fact] = entry

    def copy(self, fact: str, *keys: str, spellings: Mapping[str, Value | None] | None = None) -> None:
        """A fact that is the value of a setting. A spelling of None says nothing."""
        if (entry := self.first(*keys)) and (value := (spellings or {}).get(word(entry), entry.value)) is not None:
            self.say(fact, value, entry)

    def copy_all(self, keys_by_fact: Mapping[str, str]) -> None:
        for fact, keys in keys_by_fact.items():
            self.copy(fact, *keys.split())

    def choose(self, fact: str, values: Mapping[str, Value], all_off: Value | None = None) -> None:
        """A fact that depends on which of several switches is on."""
        given = {key: entry for key in values if (entry := self.first(key))}
        if on := [key for key in given if self.switch(key)]:
            key = max(on, key=lambda each: given[each].rank)
            self.say(fact, values[key], given[key])
        elif unsure := [entry for key, entry in given.items() if self.switch(key) is None]:
            self.open[fact] = unsure[0]
        elif given and all_off is not None:
            self.say(fact, all_off, next(iter(given.values())))

    def in_use(self, fact: str, *keys: str) -> None:
        """A switch that is on if any of these settings holds something: a path, a strategy, a share."""
        used = {key: word(self.first(key)) not in ("", "no", "none", "false", "0", "0.0") for key in keys}
        given = [(used[key], entry) for key in keys if (entry := self.first(key))]
        if given:
            on, entry = max(given, key=lambda pair: (pair[0] and not undecided(pair[1]), undecided(pair[1])))
            self.say(fact, on, entry)

    def offloads(self, optimizer: Entry | None, parameters: Entry | None) -> None:
        """From the settings, a device or a switch, that move each part off the GPU."""
        parts = {"offload_optimizer": optimizer, "offload_parameters": parameters}
        given = [(word(entry) not in ("none", "false"), name, entry) for name, entry in parts.items() if entry]
        for on, name, entry in sorted(given, key=lambda each: each[0]):
            self.say(name, on, entry)
            self.say("offload", on, entry)
