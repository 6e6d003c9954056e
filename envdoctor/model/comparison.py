"""How several environments differ. The fields of these structs are the keys of diff's JSON."""

from typing import Literal, NamedTuple

from msgspec import Struct, field

from envdoctor.model.finding import INTERNAL, Severity
from envdoctor.model.report import SCHEMA, Ignored

FactKind = Literal["machine", "package", "commit", "variable", "job", "finding"]


class FactKey(NamedTuple):
    """Identifies one thing that is compared, such as ("machine", "driver") or ("package", "peft")."""

    kind: FactKind
    name: str


class Variant(Struct, frozen=True):
    """One value of a fact, and the inputs that have it."""

    value: str
    inputs: tuple[str, ...]


class Effect(Struct, frozen=True):
    """A finding that appears or disappears with a difference."""

    id: str
    severity: Severity
    title: str
    inputs: tuple[str, ...]  # those that have the finding


class Difference(Struct, frozen=True):
    """A fact whose value differs between the inputs."""

    fact: str  # a label for people; decisions use `key`
    values: tuple[Variant, ...]  # the rarest first; an input whose value is unknown is in none
    findings: tuple[Effect, ...] = ()
    key: FactKey | None = field(default=None, name=INTERNAL + "key")


class Comparison(Struct, frozen=True, kw_only=True):
    """The result of comparing several inputs."""

    schema: int = SCHEMA
    groups: tuple[tuple[str, ...], ...]  # inputs that agree in every difference; the largest group first
    differences: tuple[Difference, ...]  # those that change a finding first
    compared: int  # how many facts are known for at least two inputs
    unchecked: tuple[str, ...] = ()  # lines of the inputs that were not read
    ignored: tuple[Ignored, ...] = ()
