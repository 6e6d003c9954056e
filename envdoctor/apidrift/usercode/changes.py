"""Finds what a job changes in its libraries as it runs: the names that it assigns and the packages it installs."""

import ast
import re
from collections.abc import Iterable, Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoctor.apidrift.extract.symbols import dotted
from envdoctor.apidrift.model import ANY_PACKAGE
from envdoctor.apidrift.record.releases import history, recorded_libraries
from envdoctor.apidrift.usercode.modules import UserModule
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.versions import Placement, place

_PIP_INSTALL = re.compile(r"\bpip3? (?:-\S+ ){0,8}install\b((?:\\\n|[^\n;&|#])*)")
_STARTS_A_COMMAND = ("system", "run", "call", "check_call", "check_output", "Popen", "run_line_magic")


def patched_names(modules: Iterable[UserModule]) -> set[str]:
    """Returns the attributes and the entries of sys.modules that the code assigns, each by its last name.

    A class counts too if its `__init__` is assigned, since it then accepts other keywords.
    """
    names = set()
    for node in (node for module in modules for node in module.nodes):
        match node:
            case ast.Attribute(ctx=ast.Store()) if dotted(node.value) != "self":
                names.add(dotted(node.value) if node.attr == "__init__" else node.attr)
            case ast.Call(func=ast.Name(id="setattr"), args=[owner, ast.Constant(value=str(name)), _]):
                names.add(dotted(owner) if name == "__init__" else name)
            case ast.Subscript(ctx=ast.Store(), slice=ast.Constant(value=str(name))):
                if dotted(node.value).endswith(("sys.modules", "__dict__")):
                    names.add(name)
            case ast.Call(args=[ast.Constant(value=str(name)), _]) if dotted(node) == "sys.modules.setdefault":
                names.add(name)
    return {name.rpartition(".")[2] for name in names}


def pip_installed_modules(modules: Iterable[UserModule], shell: str, environment: Environment) -> set[str]:
    """Returns the top-level modules that the job's own `pip install` may change, and ANY_PACKAGE if it may add more."""
    changed: set[str] = set()
    for arguments in _PIP_INSTALL.findall("\n".join([shell, *_started_commands(modules)])):
        words = [word.strip("'\"") for word in arguments.split() if word != "\\"]
        upgrades = any(word == "--upgrade" or re.fullmatch(r"-\w*U\w*", word) for word in words)
        for word in (word for word in words if not word.startswith("-")):
            changed.update(_modules_changed_by(word, environment, upgrades=upgrades))
    return changed


def _started_commands(modules: Iterable[UserModule]) -> Iterator[str]:
    for node in (node for module in modules for node in module.nodes):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in _STARTS_A_COMMAND:
            parts = [part for argument in node.args for part in getattr(argument, "elts", [argument])]
            yield " ".join(map(_literal_text, parts))


def _literal_text(node: ast.expr) -> str:
    """Returns the text of a string literal, with `$` for whatever is computed."""
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_literal_text, node.values))
    return str(node.value) if isinstance(node, ast.Constant) else "$"


def _modules_changed_by(word: str, environment: Environment, *, upgrades: bool) -> set[str]:
    """Returns what one argument of `pip install` may change. That is nothing if the installed release satisfies it."""
    try:
        requirement = Requirement(word)
    except InvalidRequirement:  # a URL, a folder or a variable
        return {ANY_PACKAGE, *(recorded_libraries().intersection(re.findall(r"\w+", word)))}
    if word.endswith(".txt"):
        return {ANY_PACKAGE, *recorded_libraries()}
    module, version = (
        layout().module_of(requirement.name),
        environment.packages.get(canonicalize_name(requirement.name)),
    )
    is_newest = (record := history(module)) is not None and version == record.index.releases[-1]
    is_pinned = any(bound.operator == "==" for bound in requirement.specifier)
    is_met = (
        version is not None
        and not requirement.url
        and place(version, str(requirement.specifier) or "*") is Placement.INSIDE
    )
    return set() if is_met and (is_pinned or is_newest or not upgrades) else {ANY_PACKAGE, module}
