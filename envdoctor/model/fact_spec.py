"""The type of a row in the table of job facts, and how a typed value is parsed."""

import re
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from envdoctor.model.errors import EnvdoctorError, nearest_name
from envdoctor.model.job import OTHER, SWITCH_SPELLINGS, Value, spell

_COUNT = r"(\d{1,15}(?:\.\d{1,6})?(?:e\d{1,2})?) ?([kmbt]?)"
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


class Need(NamedTuple):
    """A distribution that a job imports because of one of its facts."""

    package: str
    required: bool = True  # its absence is an error by itself; otherwise rules or requirements decide


class Off(NamedTuple):
    """How bisection turns a fact off to find out whether it causes a failure."""

    value: Value | None  # None leaves the choice to the libraries
    cost: int  # a rank among the facts: the one that users miss least has the lowest, and is given up first


class FactSpec(Struct, frozen=True):
    """Everything that envdoctor knows about one job fact, apart from how to read it and how to probe it."""

    name: str
    type: Literal["choice", "integer", "size", "switch", "text"]  # a size is an integer that may be written as 7B
    choices: tuple[str, ...] = ()
    aliases: Mapping[str, str] = {}
    tolerated: tuple[str, ...] = ()  # real values that become `other`. Knowing them lets a typing mistake be refused.
    minimum: int = 1
    maximum: int | None = None
    off: Off | None = None  # None if bisection leaves the fact alone
    essential: bool = False  # a rehearsal that leaves it out has not tried the job, so the verdict is incomplete
    memory: Literal["weights", "activations"] | None = None  # which memory findings cite it
    in_api_check: bool = False  # the API check's conditions may name it
    needs: Callable[[Value], tuple[Need, ...]] | None = None  # given the fact's value
    public: bool = True  # reports show it, and --set and rules take it

    @property
    def is_number(self) -> bool:
        return self.type in ("integer", "size")

    def parse(self, typed: Value) -> Value:
        """The canonical value, from the way that someone typed it. Raises EnvdoctorError if it makes no sense."""
        text = spell(typed).strip()
        if not text:
            raise EnvdoctorError(f"{self.name} needs a value")
        if self.type == "switch":
            return self._parse_switch(text)
        if self.type == "choice":
            return self._parse_choice(text)
        return self._parse_number(text) if self.is_number else text

    def _parse_switch(self, text: str) -> bool:
        if text.lower() not in SWITCH_SPELLINGS:
            raise EnvdoctorError(f"{self.name} must be true or false, not {text!r}")
        return SWITCH_SPELLINGS[text.lower()]

    def _parse_choice(self, text: str) -> str:
        choice = text.lower().replace("-", "_").removeprefix("torch.")
        choice = self.aliases.get(choice, choice)
        if choice in self.choices:
            return choice
        if choice == OTHER or choice in self.tolerated:
            return OTHER
        nearest = nearest_name(choice, self.choices)
        suggestion = f" Did you mean {nearest!r}?" if nearest else ""
        listed = ", ".join((*self.choices, OTHER))
        raise EnvdoctorError(f"{self.name} cannot be {text!r}.{suggestion} Choose from: {listed}.")

    def _parse_number(self, text: str) -> int:
        match = re.fullmatch(_COUNT, text.lower().replace("_", ""))
        if self.type == "size" and not match:
            raise EnvdoctorError(f"{self.name} must be a whole number such as 7B, not {text!r}")
        if not match or (self.type == "integer" and not match[0].isdigit()):
            raise EnvdoctorError(f"{self.name} must be a whole number, not {text!r}")
        number = round(float(match[1]) * _MULTIPLES[match[2]])
        if self.maximum is not None and not self.minimum <= number <= self.maximum:
            lower = ", ".join(map(str, range(self.minimum, self.maximum)))
            raise EnvdoctorError(f"{self.name} must be {lower} or {self.maximum}, not {text!r}")
        if number < self.minimum:
            raise EnvdoctorError(f"{self.name} must be at least {self.minimum}, not {text!r}")
        return number
