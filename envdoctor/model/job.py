"""The facts of a fine-tuning job. Each may be unknown, and has a source. envdoctor/facts.py lists them."""

from collections.abc import Mapping, Set
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.model.source import Source, SourceKind

Value = bool | int | str

OTHER = "other"  # a real value of a fact, which no rule or probe tells apart from its like
SWITCH_SPELLINGS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


class Model(Struct, frozen=True):
    """What the files of a model on this machine say."""

    source: Source  # its config.json
    config: dict[str, Any]
    tokenizer_class: str | None = None


class Job(Struct, frozen=True):
    """What is known or assumed of one job. A fact that is unknown is absent."""

    facts: dict[str, Value] = {}
    sources: dict[str, Source] = {}
    assumed: frozenset[str] = frozenset()  # these raise at most warnings and choose no probe
    model: Model | None = None
    private_facts: dict[str, Value] = {}  # the facts that are not public. They have no source, and are never assumed.

    @classmethod
    def stated_by(cls, source: Source, facts: Mapping[str, Value | None], *, assumed: bool = False) -> "Job":
        """A job whose facts all have one source. A fact of None is left out."""
        known = {key: value for key, value in facts.items() if value is not None}
        return cls(known, dict.fromkeys(known, source), frozenset(known if assumed else ()))

    @property
    def asks_for_cpu(self) -> bool:
        """Whether the job tells its trainer or launcher to leave the GPUs alone."""
        return "on_cpu" in self.private_facts

    @property
    def is_uncounted(self) -> bool:
        """Whether the number of nodes or of processes is missing, and could be anything."""
        return "size_unknown" in self.private_facts and not self.facts.keys() >= {"nodes", "processes"}

    def over(self, weaker: "Job") -> "Job":
        """This job's facts, with its gaps filled from another. What it assumes and the other knows is known."""
        confirmed = {key for key in self.assumed - weaker.assumed if weaker.facts.get(key) == self.facts.get(key)}
        ours = self.facts.keys() - confirmed
        return Job(
            weaker.facts | self.facts,
            weaker.sources | {key: source for key, source in self.sources.items() if key not in confirmed},
            (self.assumed - confirmed) | (weaker.assumed - ours),
            self.model or weaker.model,
            weaker.private_facts | self.private_facts,
        )

    def source_kind(self, key: str) -> SourceKind | None:
        """The kind of source that a fact has. None if the fact is unknown."""
        return self.sources[key].kind if key in self.sources else None

    def cited(self, key: str) -> str:
        """A known fact and its source, as evidence."""
        return f"{key}={spell(self.facts[key])}, from {self.sources[key]}"

    def only(self, keys: Set[str]) -> "Job":
        """A job of these facts and nothing else: it has no model and no private facts."""
        kept = self.without(self.facts.keys() - keys)
        return Job(kept.facts, kept.sources, kept.assumed)

    def without(self, keys: Set[str]) -> "Job":
        """The same job, with these facts unknown."""
        return replace(
            self,
            facts={key: value for key, value in self.facts.items() if key not in keys},
            sources={key: source for key, source in self.sources.items() if key not in keys},
            assumed=self.assumed.difference(keys),
        )

    def without_assumptions(self) -> "Job":
        return self.without(self.assumed) if self.assumed else self

    def as_assumed(self) -> "Job":
        """The same facts as guesses. The private facts go, since nothing could mark them as such."""
        return Job(self.facts, self.sources, frozenset(self.facts), self.model)

    def with_private_facts(self, **facts: Value) -> "Job":
        return replace(self, private_facts=self.private_facts | facts)


def spell(value: Value) -> str:
    """A fact's value as `--set` takes it."""
    return str(value).lower() if isinstance(value, bool) else str(value)
