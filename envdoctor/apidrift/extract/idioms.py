"""The ways in which libraries ask what is installed."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from envdoctor.apidrift.extract.values import (
    UNKNOWN,
    InstalledVersion,
    Named,
    Presence,
    Table,
    Test,
    Value,
    each_way,
    is_constant,
)
from envdoctor.apidrift.guards import MAYBE, Guard, all_of, any_of, negated
from envdoctor.libraries.layout import layout
from envdoctor.model.versions import parse_version

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_FINDS = ("find_spec", "_is_package_available", "is_package_available")
_PARSES = re.compile(r"(?:^|\.)(?:version\.(?:parse|Version)|LooseVersion|parse_version)$")
READS_A_VARIABLE = ("os.getenv", "os.environ.get")
_AVAILABLE = re.compile(r"is_(\w+)_available")


def of_attribute(path: str) -> Value | None:
    owner, _, name = path.rpartition(".")
    if name == "TYPE_CHECKING":
        return False
    if name == "__version__" and "." not in owner:
        return InstalledVersion(owner, parsed=owner == "torch")  # torch's own compares as a version
    return InstalledVersion("python", parsed=True) if path == "sys.version_info" else None


def of_call(path: str, arguments: list[Value]) -> Value | None:
    """The result of calling a well-known function, or None for any other."""
    name, first = path.rpartition(".")[2], arguments[0] if arguments else UNKNOWN
    if name in _FINDS:
        return Presence(first) if isinstance(first, str) else UNKNOWN
    if path.endswith("metadata.version") and isinstance(first, str):
        return InstalledVersion(layout().module_of(first))
    if _PARSES.search(path):
        return each_way(first, _parsed)
    if path in READS_A_VARIABLE:  # taken to be unset
        return arguments[1] if len(arguments) > 1 and is_constant(arguments[1]) and arguments[1] else UNKNOWN
    if path == "platform.python_version":
        return InstalledVersion("python")
    if name == "compare_versions" and len(arguments) == 3 and isinstance(arguments[1], str):
        subject = InstalledVersion(layout().module_of(first), True) if isinstance(first, str) else first
        return Test(compare(arguments[1], subject, _parsed(arguments[2])))
    if path == "hasattr" and isinstance(first, Named) and isinstance(arguments[-1], str):
        return Test(f"@{first.path}.{arguments[-1]}")
    return None


def of_foreign_call(path: str, arguments: list[Value]) -> Value:
    """Another library's test, which is not read since that library's release is not known yet."""
    name = path.rpartition(".")[2]
    if (match := _AVAILABLE.fullmatch(name)) and (module := match[1]) in layout().tested:
        least = parse_version(arguments[0]) if arguments and isinstance(arguments[0], str) else None
        return Test(all_of(module, f"{module}>={least}" if least else MAYBE if arguments else True))
    if name == "is_torch_version" and len(arguments) == 2:
        return of_call("compare_versions", ["torch", *arguments])
    return UNKNOWN


def refusal(path: str, arguments: list[Value]) -> Guard | None:
    """When `require_version("tokenizers>=0.19,<0.20")` raises; None for any other call."""
    if not path.endswith((".require_version", ".require_version_core")):
        return None
    with suppress(InvalidRequirement):
        if arguments and isinstance(arguments[0], str):
            requirement = Requirement(arguments[0])
            module = layout().module_of(requirement.name)
            bounds = sorted(f"{module}{bound}" for bound in requirement.specifier if bound.operator in _OPERATORS)
            return negated(all_of(module, *bounds))
    return False


def _parsed(value: Value) -> Value:
    if isinstance(value, InstalledVersion):
        return InstalledVersion(value.module, parsed=True)
    return value if isinstance(value, Version) else (isinstance(value, str) and parse_version(value)) or UNKNOWN


def compare(sign: str, left: Value, right: Value) -> Guard:
    """For one of Python's comparison operators, between values that are no Either."""
    if sign in ("not in", "is not"):
        return negated(compare(sign.replace("not", "").strip(), left, right))
    if sign == "in":
        if isinstance(right, Table):
            return right.get(left)[0]
        return any_of(*(compare("==", left, each) for each in right)) if isinstance(right, tuple) else MAYBE
    if sign == "is":
        if right is None and isinstance(left, Presence):
            return negated(left.module)
        if right is None and isinstance(left, InstalledVersion | Version | Table):
            return False
        return left is right if is_constant(left) and isinstance(right, bool | None) else MAYBE
    if isinstance(right, InstalledVersion) and not isinstance(left, InstalledVersion):
        return compare(_MIRRORED.get(sign, sign), right, left)
    if isinstance(left, InstalledVersion) and right == "N/A" and sign in ("==", "!="):
        return left.module if sign == "!=" else negated(left.module)
    if isinstance(left, InstalledVersion) and left.parsed and sign in _OPERATORS:
        bound = _parsed(".".join(map(str, right)) if isinstance(right, tuple) else right)
        return f"{left.module}{sign}{bound.public}" if isinstance(bound, Version) else MAYBE
    if is_constant(left) and is_constant(right) and sign in _OPERATORS:
        with suppress(TypeError):
            return bool(_OPERATORS[sign](left, right))
    return MAYBE
