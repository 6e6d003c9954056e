"""Follows a user's script. Unlike a library's, its lines count as reached only where nothing can lead past them."""

import ast
from collections.abc import Collection
from typing import NamedTuple

from envdoctor.apidrift.extract.expressions import evaluate
from envdoctor.apidrift.extract.scope import Scope
from envdoctor.apidrift.extract.source import Function
from envdoctor.apidrift.extract.statements import Statements
from envdoctor.apidrift.extract.symbols import dotted
from envdoctor.apidrift.extract.values import UNKNOWN, Instance, Named, Value
from envdoctor.apidrift.guards import MAYBE, Guard, all_of

_EXITS = ("sys.exit", "os._exit", "exit", "quit", "SystemExit")
_WRAPS_AN_ITERABLE = ("enumerate", "iter", "list", "reversed", "sorted", "tqdm")
_CHANGES_A_CONTAINER = ("append", "clear", "extend", "pop", "popitem", "remove", "setdefault", "update")


class Variables(NamedTuple):
    """What the script as a whole says of its names."""

    shared: frozenset[str]  # a function changes them, so their value at any line is unknown
    switched_off: frozenset[str]  # options that are off by default, and that the job does not give


def read_variables(nodes: Collection[ast.AST], given: Collection[str]) -> Variables:
    """`given` has the names of the job's settings."""
    shared: set[str] = set()
    off, assigned = set[str](), set[str]()
    for node in nodes:
        match node:
            case ast.Module() | ast.ClassDef():
                shared.update(name for each in node.body if isinstance(each, Function) for name in _changed_by(each))
            case ast.AnnAssign(target=ast.Name(id=name), value=default) if default and _is_off(default):
                off.add(name)
            case ast.Call(func=ast.Attribute(attr="add_argument")):
                flags = [str(each.value) for each in node.args if isinstance(each, ast.Constant)]
                names = [flag.lstrip("-").replace("-", "_") for flag in flags if flag.startswith("-")]
                if _is_off(node) and not any(name in given for name in names):
                    off.update(names)
            case ast.Attribute(ctx=ast.Store()):
                assigned.add(node.attr)
    return Variables(frozenset(shared), frozenset(off.difference(assigned, given)))


def _changed_by(function: Function) -> set[str]:
    """The variables from outside that a function binds anew, or changes in place."""
    declared, changed, local = set[str](), set[str](), set[str]()
    for node in ast.walk(function):
        match node:
            case ast.Global() | ast.Nonlocal():
                declared.update(node.names)
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                local.add(name)
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store() | ast.Del()):
                changed.add(name)
            case ast.Attribute(value=ast.Name(id=name)) if node.attr in _CHANGES_A_CONTAINER:
                changed.add(name)
    return declared | (changed - local)


def _is_off(default: ast.expr) -> bool:
    """Of a dataclass field's value, or of a call of `add_argument`."""
    if isinstance(default, ast.Call):
        keywords = {each.arg: each.value for each in default.keywords}
        if "default" in keywords:
            return _is_off(keywords["default"])
        action = keywords.get("action")
        if action is None:
            return dotted(default).endswith("add_argument") and "required" not in keywords
        return isinstance(action, ast.Constant) and action.value == "store_true"
    return isinstance(default, ast.Constant) and not default.value


class ScriptStatements(Statements):
    def __init__(self, scope: Scope, variables: Variables, *, annotations: bool) -> None:
        super().__init__(scope, annotations=annotations)
        self._variables = variables

    def _statement(self, node: ast.stmt) -> Guard:
        match node:
            case ast.Expr(value=ast.Call() as end) | ast.Raise(exc=ast.expr() as end) if dotted(end) in _EXITS:
                return self._exit(end)
            case ast.Match():
                return all_of(*(self._perhaps(each.body) for each in node.cases))
            case ast.For() | ast.While():
                returns = len(self.returns)
                with self._scope.under(_goes_round(node, self._scope)):
                    self._loop(node)
                return MAYBE if len(self.returns) > returns else True
        return super()._statement(node)

    def _exit(self, call: ast.expr) -> Guard:
        """An exit with a failure is passed over as a `raise` is: the job fails either way."""
        status = evaluate(self._scope, call.args[0]) if isinstance(call, ast.Call) and call.args else None
        is_message = isinstance(call, ast.Call) and any(isinstance(each, ast.JoinedStr) for each in call.args)
        if is_message or (isinstance(status, int | str) and status):
            return True
        self.returns.append((self._scope.guard, None))
        return False

    def _perhaps(self, statements: list[ast.stmt]) -> Guard:
        goes_on, _ = self._branch(MAYBE, lambda: self.run(statements), lambda: True)
        return True if goes_on is True else MAYBE

    def _is_special_case(self, test: ast.expr) -> bool:
        return isinstance(test, ast.Attribute) and test.attr in self._variables.switched_off

    def _assign(self, target: ast.expr, value: Value) -> None:
        is_shared = isinstance(target, ast.Name) and target.id in self._variables.shared
        super()._assign(target, UNKNOWN if is_shared and not isinstance(value, Named | Instance) else value)


def _goes_round(loop: ast.For | ast.While, scope: Scope) -> Guard:
    """A count, a list that is written out and a data loader are taken not to be empty. Anything else may be."""
    if isinstance(loop, ast.While):
        return True if isinstance(loop.test, ast.Constant) and loop.test.value else MAYBE
    items = loop.iter
    while isinstance(items, ast.Call) and items.args and dotted(items).rpartition(".")[2] in _WRAPS_AN_ITERABLE:
        items = items.args[0]
    if isinstance(items, ast.Tuple | ast.List):
        return bool(items.elts)
    if isinstance(items, ast.Name) and isinstance(value := evaluate(scope, items), tuple) and value:
        return True
    name = dotted(items).rpartition(".")[2].lower()
    return True if name in ("range", "trange") or name.endswith("loader") else MAYBE
