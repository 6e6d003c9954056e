"""Abstract values: what is known of an expression's value, given only which packages are installed.

Besides the classes here, a value may be a constant, a tuple of values, or a parsed Version.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from envdoctor.apidrift.guards import MAYBE, Guard, all_of, assuming, if_else, negated

Value = Any
MAX_ITEMS = 200  # of a list or dictionary. A longer one is unknown, which bounds the cost of each statement.
_MAX_ALTERNATIVES = 6


class UnknownValue(Struct, frozen=True):
    """A value of which nothing is known."""


UNKNOWN = UnknownValue()


class Reference(Struct, frozen=True):
    """A module, class, function or variable, by its dotted path."""

    path: str


class Instance(Struct, frozen=True):
    """An object of a known class."""

    path: str  # of its class
    inherited: bool = False  # seen through super()


class GuardValue(Struct, frozen=True):
    """A boolean that is true where its guard is."""

    guard: Guard


class Presence(Struct, frozen=True):
    """The answer to whether a module is installed: a spec or None, a flag, or a flag and a version."""

    module: str


class InstalledVersion(Struct, frozen=True):
    """The version of an installed module, or of `python`."""

    module: str
    parsed: bool = False  # a string compares alphabetically, which no guard can express


class DictValue(Struct, frozen=True):
    """A dictionary: the keys that it is known to have, each with the guard under which it does, and its value."""

    items: tuple[tuple[str, Guard, Value], ...] = ()
    complete: bool = True  # False if it may have other keys

    def get(self, key: object) -> tuple[Guard, Value]:
        """Returns the guard under which the key is present, and its value."""
        absent = (False if self.complete and isinstance(key, str) else MAYBE, UNKNOWN)
        return next(((guard, value) for name, guard, value in self.items if name == key), absent)

    def set(self, key: str, guard: Guard, value: Value) -> "DictValue":
        return self.updated(DictValue(((key, guard, value),)))

    def updated(self, other: Value) -> "DictValue":
        """Returns the result of `update(other)`. An unknown `other` may add keys and replace any value."""
        if not isinstance(other, DictValue):
            return DictValue(tuple((name, guard, UNKNOWN) for name, guard, _ in self.items), complete=False)
        given = {name for name, _, _ in other.items}
        items = (*(item for item in self.items if item[0] not in given), *other.items)
        return (
            DictValue(items, self.complete and other.complete) if len(items) <= MAX_ITEMS else DictValue(complete=False)
        )


class Either(Struct, frozen=True):
    """`yes` where the test is true, and `no` where it is false."""

    test: Guard
    yes: Value
    no: Value


def either(test: Guard, yes: Value, no: Value) -> Value:
    """Returns the simplest value for `yes if test else no`."""
    if test is True or yes is no or (type(yes) is type(no) and yes == no):
        return yes
    if test is False:
        return no
    if isinstance(yes, bool | GuardValue | Presence) and isinstance(no, bool | GuardValue | Presence):
        return GuardValue(if_else(test, truth(yes), truth(no)))
    if isinstance(yes, DictValue) and isinstance(no, DictValue):
        return _either_dict(test, yes, no)
    only_known_at_run_time = assuming(test, maybe=False) is False and assuming(test, maybe=True) is True
    if only_known_at_run_time or _count_alternatives(yes) + _count_alternatives(no) > _MAX_ALTERNATIVES:
        return UNKNOWN
    return Either(test, yes, no)


def _either_dict(test: Guard, yes: DictValue, no: DictValue) -> DictValue:
    if_yes, if_no = ({key: (guard, value) for key, guard, value in branch.items} for branch in (yes, no))
    items = []
    for key in if_yes | if_no:
        yes_guard, yes_value = if_yes.get(key, (False if yes.complete else MAYBE, UNKNOWN))
        no_guard, no_value = if_no.get(key, (False if no.complete else MAYBE, UNKNOWN))
        items.append((key, if_else(test, yes_guard, no_guard), either(test, yes_value, no_value)))
    return DictValue().updated(DictValue(tuple(items), yes.complete and no.complete))


def _count_alternatives(value: Value) -> int:
    return _count_alternatives(value.yes) + _count_alternatives(value.no) if isinstance(value, Either) else 1


def map_alternatives(value: Value, operation: Callable[[Value], Value]) -> Value:
    """Applies an operation to a value, or to each alternative of an `Either`."""
    if isinstance(value, Either):
        return either(value.test, map_alternatives(value.yes, operation), map_alternatives(value.no, operation))
    return operation(value)


def alternatives(value: Value, guard: Guard = True) -> list[tuple[Guard, Value]]:
    """Returns the values that a value may be, each with the guard under which it is."""
    if isinstance(value, Either):
        return alternatives(value.yes, all_of(guard, value.test)) + alternatives(
            value.no, all_of(guard, negated(value.test))
        )
    return [(guard, value)]


def truth(value: Value) -> Guard:
    """Returns the guard under which a value is true."""
    match value:
        case GuardValue():
            return value.guard
        case Presence():
            return value.module
        case Either():
            return if_else(value.test, truth(value.yes), truth(value.no))
        case None | bool() | int() | str() | tuple():
            return bool(value)
    return MAYBE


def is_constant(value: Value) -> bool:
    return isinstance(value, bool | int | str | None) or (isinstance(value, tuple) and all(map(is_constant, value)))
