"""Recognises the idioms with which libraries test what is installed, and gives their abstract values."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from envdoctor.apidrift.extract.values import (
    UNKNOWN,
    DictValue,
    GuardValue,
    InstalledVersion,
    Presence,
    Reference,
    Value,
    is_constant,
    map_alternatives,
)
from envdoctor.apidrift.guards import MAYBE, Guard, all_of, any_of, negated
from envdoctor.libraries.layout import layout
from envdoctor.model.versions import parse_version

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_PRESENCE_TESTS = ("find_spec", "_is_package_available", "is_package_available")
_VERSION_PARSER = re.compile(r"(?:^|\.)(?:version\.(?:parse|Version)|LooseVersion|parse_version)$")
GETENV_FUNCTIONS = ("os.getenv", "os.environ.get")
_AVAILABLE = re.compile(r"is_(\w+)_available")


def known_attribute(path: str) -> Value | None:
    """Returns the value of a well-known attribute, or None for any other."""
    owner, _, name = path.rpartition(".")
    if name == "TYPE_CHECKING":
        return False
    if name == "__version__" and "." not in owner:
        return InstalledVersion(owner, parsed=owner == "torch")  # torch's string compares as a version
    return InstalledVersion("python", parsed=True) if path == "sys.version_info" else None


def known_call(path: str, arguments: list[Value]) -> Value | None:
    """Returns the result of calling a well-known function, or None for any other."""
    name, first = path.rpartition(".")[2], arguments[0] if arguments else UNKNOWN
    if name in _PRESENCE_TESTS:
        return Presence(first) if isinstance(first, str) else UNKNOWN
    if path.endswith("metadata.version") and isinstance(first, str):
        return InstalledVersion(layout().module_of(first))
    if _VERSION_PARSER.search(path):
        return map_alternatives(first, _parse)
    if path in GETENV_FUNCTIONS:  # the variable is taken to be unset
        return arguments[1] if len(arguments) > 1 and is_constant(arguments[1]) and arguments[1] else UNKNOWN
    if path == "platform.python_version":
        return InstalledVersion("python")
    if name == "compare_versions" and len(arguments) == 3 and isinstance(arguments[1], str):
        subject = InstalledVersion(layout().module_of(first), parsed=True) if isinstance(first, str) else first
        return GuardValue(compare(arguments[1], subject, _parse(arguments[2])))
    if path == "hasattr" and isinstance(first, Reference) and isinstance(arguments[-1], str):
        return GuardValue(f"@{first.path}.{arguments[-1]}")
    return None


def foreign_test(path: str, arguments: list[Value]) -> Value:
    """Returns the result of another library's test, going by its name. That library's release is not known yet."""
    name = path.rpartition(".")[2]
    if (match := _AVAILABLE.fullmatch(name)) and (module := match[1]) in layout().tested:
        if not arguments:
            return GuardValue(module)
        minimum = parse_version(arguments[0]) if isinstance(arguments[0], str) else None
        return GuardValue(all_of(module, f"{module}>={minimum}" if minimum else MAYBE))
    if name == "is_torch_version" and len(arguments) == 2:
        return known_call("compare_versions", ["torch", *arguments])
    return UNKNOWN


def refusal_guard(path: str, arguments: list[Value]) -> Guard | None:
    """Returns the guard under which `require_version("tokenizers>=0.19,<0.20")` raises, or None for any other call."""
    if not path.endswith((".require_version", ".require_version_core")):
        return None
    with suppress(InvalidRequirement):
        if arguments and isinstance(arguments[0], str):
            requirement = Requirement(arguments[0])
            module = layout().module_of(requirement.name)
            bounds = sorted(f"{module}{bound}" for bound in requirement.specifier if bound.operator in _OPERATORS)
            return negated(all_of(module, *bounds))
    return False


def _parse(value: Value) -> Value:
    if isinstance(value, InstalledVersion):
        return InstalledVersion(value.module, parsed=True)
    if isinstance(value, str):
        return parse_version(value) or UNKNOWN
    return value if isinstance(value, Version) else UNKNOWN


def compare(sign: str, left: Value, right: Value) -> Guard:
    """Returns the guard for a comparison, such as `<` or `not in`. Neither value may be an `Either`."""
    if sign in ("not in", "is not"):
        return negated(compare(sign.replace("not", "").strip(), left, right))
    if sign == "in":
        if isinstance(right, DictValue):
            return right.get(left)[0]
        return any_of(*(compare("==", left, item) for item in right)) if isinstance(right, tuple) else MAYBE
    if sign == "is":
        if right is None and isinstance(left, Presence):
            return negated(left.module)
        if right is None and isinstance(left, InstalledVersion | Version | DictValue):
            return False
        return left is right if is_constant(left) and isinstance(right, bool | None) else MAYBE
    if isinstance(right, InstalledVersion) and not isinstance(left, InstalledVersion):
        return compare(_MIRRORED.get(sign, sign), right, left)
    if isinstance(left, InstalledVersion) and right == "N/A" and sign in ("==", "!="):
        return left.module if sign == "!=" else negated(left.module)
    if isinstance(left, InstalledVersion) and left.parsed and sign in _OPERATORS:
        bound = _parse(".".join(map(str, right)) if isinstance(right, tuple) else right)
        return f"{left.module}{sign}{bound.public}" if isinstance(bound, Version) else MAYBE
    if is_constant(left) and is_constant(right) and sign in _OPERATORS:
        with suppress(TypeError):
            return bool(_OPERATORS[sign](left, right))
    return MAYBE
