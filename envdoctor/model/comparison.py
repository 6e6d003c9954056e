"""How several environments differ. Its fields are the keys of diff's JSON."""

from msgspec import Struct

from envdoctor.model.finding import Severity
from envdoctor.model.report import SCHEMA, Ignored


class Variant(Struct, frozen=True):
    value: str
    inputs: tuple[str, ...]


class Effect(Struct, frozen=True):
    """A finding that comes or goes with a difference."""

    id: str
    severity: Severity
    title: str
    inputs: tuple[str, ...]  # those that have it


class Difference(Struct, frozen=True):
    fact: str
    values: tuple[Variant, ...]  # the rarest first; an input that does not tell is in none
    findings: tuple[Effect, ...] = ()


class Comparison(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    groups: tuple[tuple[str, ...], ...]  # inputs that agree in every difference; the largest first
    differences: tuple[Difference, ...]  # those that change a finding first
    compared: int  # the facts that at least two inputs tell
    unchecked: tuple[str, ...] = ()  # lines of the inputs that were not read
    ignored: tuple[Ignored, ...] = ()
