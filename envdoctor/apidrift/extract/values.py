"""What an expression is worth, as far as the installed packages decide it.

Besides the classes here, a value may be a constant, a tuple of values, or a parsed Version.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from envdoctor.apidrift.guards import MAYBE, Guard, all_of, assuming, chosen, negated

Value = Any
MOST_ITEMS = 200  # of a list or dictionary. A longer one is unknown, which keeps each step's cost bounded.


class Unknown(Struct, frozen=True):
    pass


UNKNOWN = Unknown()


class Named(Struct, frozen=True):
    """A module, class, function or variable, by its dotted path."""

    path: str


class Instance(Struct, frozen=True):
    path: str  # of its class
    inherited: bool = False  # seen through super()


class Test(Struct, frozen=True):
    guard: Guard


class Presence(Struct, frozen=True):
    """The answer to whether a module is installed: a spec or None, a flag, or a flag and a version."""

    module: str


class InstalledVersion(Struct, frozen=True):
    module: str
    parsed: bool = False  # text compares by letters, which no guard can say


class Table(Struct, frozen=True):
    """A dictionary: the keys that it is known to have, each with when it does and its value."""

    items: tuple[tuple[str, Guard, Value], ...] = ()
    complete: bool = True

    def get(self, key: object) -> tuple[Guard, Value]:
        absent = (False if self.complete and isinstance(key, str) else MAYBE, UNKNOWN)
        return next(((guard, value) for name, guard, value in self.items if name == key), absent)

    def set(self, key: str, guard: Guard, value: Value) -> "Table":
        return self.updated(Table(((key, guard, value),)))

    def updated(self, other: Value) -> "Table":
        if not isinstance(other, Table):
            return Table(tuple((name, guard, UNKNOWN) for name, guard, _ in self.items), complete=False)
        given = {name for name, _, _ in other.items}
        items = (*(item for item in self.items if item[0] not in given), *other.items)
        return Table(items, self.complete and other.complete) if len(items) <= MOST_ITEMS else Table(complete=False)


class Either(Struct, frozen=True):
    test: Guard
    yes: Value
    no: Value


def either(test: Guard, yes: Value, no: Value) -> Value:
    if test is True or yes is no or (type(yes) is type(no) and yes == no):
        return yes
    if test is False:
        return no
    if isinstance(yes, bool | Test | Presence) and isinstance(no, bool | Test | Presence):
        return Test(chosen(test, truth(yes), truth(no)))
    if isinstance(yes, Table) and isinstance(no, Table):
        return _either_table(test, yes, no)
    if (assuming(test, False) is False and assuming(test, True) is True) or _size(yes) + _size(no) > 6:
        return UNKNOWN
    return Either(test, yes, no)


def _either_table(test: Guard, yes: Table, no: Table) -> Table:
    if_yes, if_no = ({key: (guard, value) for key, guard, value in table.items} for table in (yes, no))
    items = []
    for key in if_yes | if_no:
        a = if_yes.get(key, (False if yes.complete else MAYBE, UNKNOWN))
        b = if_no.get(key, (False if no.complete else MAYBE, UNKNOWN))
        items.append((key, chosen(test, a[0], b[0]), either(test, a[1], b[1])))
    return Table().updated(Table(tuple(items), yes.complete and no.complete))


def _size(value: Value) -> int:
    return _size(value.yes) + _size(value.no) if isinstance(value, Either) else 1


def each_way(value: Value, operation: Callable[[Value], Value]) -> Value:
    if isinstance(value, Either):
        return either(value.test, each_way(value.yes, operation), each_way(value.no, operation))
    return operation(value)


def ways(value: Value, guard: Guard = True) -> list[tuple[Guard, Value]]:
    if isinstance(value, Either):
        return ways(value.yes, all_of(guard, value.test)) + ways(value.no, all_of(guard, negated(value.test)))
    return [(guard, value)]


def truth(value: Value) -> Guard:
    match value:
        case Test():
            return value.guard
        case Presence():
            return value.module
        case Either():
            return chosen(value.test, truth(value.yes), truth(value.no))
        case None | bool() | int() | str() | tuple():
            return bool(value)
    return MAYBE


def is_constant(value: Value) -> bool:
    return isinstance(value, bool | int | str | None) or (isinstance(value, tuple) and all(map(is_constant, value)))
