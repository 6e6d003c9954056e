"""Works out expressions, and notes what they need from other libraries."""

import ast
from functools import partial
from typing import Any

from packaging.version import Version

from envdoctor.apidrift.extract import idioms
from envdoctor.apidrift.extract.scope import Scope
from envdoctor.apidrift.extract.values import (
    MOST_ITEMS,
    UNKNOWN,
    InstalledVersion,
    Instance,
    Named,
    Presence,
    Table,
    Test,
    Value,
    each_way,
    either,
    is_constant,
    truth,
    ways,
)
from envdoctor.apidrift.guards import MAYBE, UNDECIDED, Guard, all_of, any_of, atoms, negated
from envdoctor.apidrift.model import top
from envdoctor.apidrift.walk.names import Answer, Elsewhere, Found
from envdoctor.libraries.layout import STANDARD_LIBRARY, layout

_SIGNS = {
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
_BUILTINS = {name: Named(f"<builtins>.{name}") for name in ("bool", "dict", "hasattr", "super")}
# They call the function that they are given.
_RUNNERS = (
    "absl.app.run", "accelerate.notebook_launcher", "fire.Fire", "torch.multiprocessing.spawn", "typer.run", "tyro.cli",
)  # fmt: skip
SELF_CLASS = "<class>"  # the variable that holds the path of a method's class


def evaluate(scope: Scope, node: ast.expr | None) -> Value:
    match node:
        case ast.Constant():
            return node.value if is_constant(node.value) else UNKNOWN
        case ast.Name():
            return each_way(scope.variables.get(node.id, _BUILTINS.get(node.id, UNKNOWN)), partial(_settled, scope))
        case ast.Attribute():
            value = _attribute_of(scope, node)
            for guard, each in ways(value):
                if isinstance(each, Named) and scope.is_foreign(each.path):
                    scope.take("attribute", each.path, guard=guard)
            return value
        case ast.Call():
            return _call(scope, node)
        case ast.Compare() if len(node.ops) == 1:
            sign, left, right = (
                _SIGNS[type(node.ops[0])],
                evaluate(scope, node.left),
                evaluate(scope, node.comparators[0]),
            )
            return each_way(left, lambda a: each_way(right, lambda b: Test(idioms.compare(sign, a, b))))
        case ast.BoolOp():
            return Test(_boolean(scope, node))
        case ast.UnaryOp(op=ast.Not()):
            return Test(negated(truth(evaluate(scope, node.operand))))
        case ast.IfExp():
            test = condition(scope, node.test)
            return either(test, _under(scope, test, node.body), _under(scope, negated(test), node.orelse))
        case ast.Tuple() | ast.List() | ast.Set():
            items = tuple(evaluate(scope, each) for each in node.elts[:MOST_ITEMS])
            # An empty list is about to be filled.
            whole = 0 < len(node.elts) <= MOST_ITEMS and not any(isinstance(each, ast.Starred) for each in node.elts)
            return items if whole else UNKNOWN
        case ast.Dict() if len(node.keys) <= MOST_ITEMS:
            return _table(
                scope, [(evaluate(scope, key), value) for key, value in zip(node.keys, node.values, strict=True)]
            )
        case ast.Subscript():
            container, key = evaluate(scope, node.value), evaluate(scope, node.slice)
            return each_way(container, lambda each: item(each, key))
        case ast.NamedExpr():
            scope.variables[node.target.id] = evaluate(scope, node.value)
            return scope.variables[node.target.id]
        case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.Starred() | ast.Await() | ast.Yield():
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr):
                    evaluate(scope, child)
    return UNKNOWN


def condition(scope: Scope, node: ast.expr) -> Guard:
    test = truth(evaluate(scope, node))
    return UNDECIDED if MAYBE in atoms(test) and scope.is_about_versions(node) else test


def item(container: Value, key: Value) -> Value:
    if isinstance(container, Table):
        return container.get(key)[1]
    if isinstance(container, Presence):
        container = (Test(container.module), InstalledVersion(container.module))
    is_index = isinstance(container, tuple) and isinstance(key, int) and 0 <= key < len(container)
    return container[key] if is_index else UNKNOWN


def _under(scope: Scope, guard: Guard, node: ast.expr) -> Value:
    with scope.under(guard):
        return UNKNOWN if scope.guard is False else evaluate(scope, node)


def _boolean(scope: Scope, node: ast.BoolOp) -> Guard:
    is_and = isinstance(node.op, ast.And)
    result: Guard = is_and
    for operand in node.values:
        test = truth(_under(scope, result if is_and else negated(result), operand))
        result = all_of(result, test) if is_and else any_of(result, test)
    return result


def _table(scope: Scope, pairs: list[tuple[Value, ast.expr]]) -> Table:
    table = Table()
    for key, node in pairs:
        value = evaluate(scope, node)
        table = table.set(key, True, value) if isinstance(key, str) else table.updated(value)
    return table


def _settled(scope: Scope, value: Value) -> Value:
    """A name of this library as the thing that it stands for."""
    if not isinstance(value, Named):
        return value
    if (known := idioms.of_attribute(value.path)) is not None:
        return known
    return _of_answer(scope, scope.owner.look_up(value.path)) if top(value.path) == scope.owner.name else value


def _of_answer(scope: Scope, answer: Answer) -> Value:
    if isinstance(answer, Elsewhere):
        return _settled(scope, Named(answer.path))
    if not isinstance(answer, Found):
        return UNKNOWN
    if answer.name and answer.offer.kind == "value":
        return scope.owner.variable(answer)
    return Named(answer.node.replace(":", "."))


def _attribute_of(scope: Scope, node: ast.Attribute) -> Value:
    """Notes no need, so that a chain makes one step and not one for each link."""
    owner = _attribute_of(scope, node.value) if isinstance(node.value, ast.Attribute) else evaluate(scope, node.value)
    return each_way(owner, lambda each: _attribute(scope, each, node))


def _attribute(scope: Scope, owner: Value, node: ast.Attribute) -> Value:
    name = node.attr
    holder = getattr(node.value, "attr", getattr(node.value, "id", ""))
    of_trainer = holder in ("self", "args") and not scope.owner.is_script
    if of_trainer and name in layout().instances:
        return Instance(layout().instances[name])
    if of_trainer and name in layout().flags:
        return Test(any_of(*(f"job:{fact}" for fact in layout().flags[name])))
    if isinstance(owner, Instance) and top(owner.path) == scope.owner.name:
        return _of_answer(scope, scope.owner.member(owner.path, name, inherited=owner.inherited))
    if isinstance(owner, Named | Instance):
        return _settled(scope, Named(f"{owner.path}.{name}"))
    if isinstance(owner, InstalledVersion | Version) and name in ("base_version", "public", "release"):
        return owner
    return UNKNOWN


def _call(scope: Scope, node: ast.Call) -> Value:
    if isinstance(node.func, ast.Attribute) and node.func.attr in ("upper", "lower") and not node.args:
        text = evaluate(scope, node.func.value)
        return getattr(text, node.func.attr)() if isinstance(text, str) else UNKNOWN
    callee = evaluate(scope, node.func)
    arguments = [evaluate(scope, each) for each in node.args]
    keywords = _table(scope, [(each.arg, each.value) for each in node.keywords])
    if isinstance(node.func, ast.Attribute) and callee == UNKNOWN:
        return _method(scope, node.func, arguments, keywords)
    if scope.owner.is_script and isinstance(callee, Named):
        _hand_over(scope, callee.path, node.args, arguments)
    results = {}
    for guard, each in ways(callee):
        with scope.under(guard):
            results[id(each)] = (
                _call_named(scope, each.path, arguments, keywords) if isinstance(each, Named) else UNKNOWN
            )
    return each_way(callee, lambda each: results[id(each)])


def _hand_over(scope: Scope, callee: str, nodes: list[ast.expr], arguments: list[Value]) -> None:
    """What giving a script's dictionary or function to a callee does to it."""
    for node, value in zip(nodes, arguments, strict=True):
        if isinstance(value, Named) and top(value.path) == scope.owner.name and callee in _RUNNERS:
            _call_own(scope, value.path, [], Table(complete=False))
        is_harmless = callee.startswith("<builtins>.") or top(callee) in STANDARD_LIBRARY
        if isinstance(value, Table) and isinstance(node, ast.Name) and not is_harmless:  # it may take keys out
            scope.variables[node.id] = either(MAYBE, value, Table(complete=False))


def _method(scope: Scope, callee: ast.Attribute, arguments: list[Value], keywords: Table) -> Value:
    """Of a set or a dictionary."""
    name, first = callee.attr, arguments[0] if arguments else UNKNOWN
    variable = callee.value.id if isinstance(callee.value, ast.Name) else None
    owner: Any = evaluate(scope, callee.value) if variable else UNKNOWN
    if isinstance(owner, tuple) and isinstance(first, tuple) and name == "union":
        return owner + first if len(owner) + len(first) <= MOST_ITEMS else UNKNOWN
    if variable and isinstance(owner, Table):
        if name == "update":
            scope.variables[variable] = owner.updated(first if arguments else keywords)
        elif name == "pop" and isinstance(first, str):
            scope.variables[variable] = owner.set(first, False, UNKNOWN)
        elif name not in ("get", "items", "keys", "values", "copy"):
            scope.variables[variable] = UNKNOWN
    elif variable and isinstance(owner, tuple):  # a list, which may have grown
        scope.variables[variable] = UNKNOWN
    return UNKNOWN


def _call_named(scope: Scope, path: str, arguments: list[Value], keywords: Table) -> Value:
    if path.startswith("<builtins>."):
        return _builtin(scope, path.partition(".")[2], arguments, keywords)
    if scope.owner.is_script and path in idioms.READS_A_VARIABLE:  # its users do set what it asks for
        return UNKNOWN
    if (known := idioms.of_call(path, arguments)) is not None:
        if isinstance(known, InstalledVersion) and not known.parsed and scope.failures is not None:
            scope.take("module", known.module)
        return known
    if (refused := idioms.refusal(path, arguments)) is not None:
        scope.take("refusal", "ImportError", guard=refused)
        return None
    is_class = path.rpartition(".")[2].lstrip("_")[:1].isupper()
    if top(path) == scope.owner.name:
        return _call_own(scope, path, arguments, keywords)
    if scope.is_foreign(path):
        for keyword, guard, _ in keywords.items:
            scope.take("keyword", path, keyword, guard)
        return Instance(path) if is_class else idioms.of_foreign_call(path, arguments)
    return UNKNOWN


def _builtin(scope: Scope, name: str, arguments: list[Value], keywords: Table) -> Value:
    if name == "super" and SELF_CLASS in scope.variables:
        return Instance(scope.variables[SELF_CLASS], inherited=True)
    if name == "dict":
        return (Table().updated(arguments[0]) if arguments else Table()).updated(keywords)
    if name == "bool" and arguments:
        return Test(truth(arguments[0]))
    return idioms.of_call(name, arguments) or UNKNOWN if name == "hasattr" and arguments else UNKNOWN


def _call_own(scope: Scope, path: str, arguments: list[Value], keywords: Table) -> Value:
    found = scope.owner.look_up(path)
    if not isinstance(found, Found):
        return UNKNOWN
    if found.is_class:
        for name in ("__init__", "__post_init__"):
            method = scope.owner.member(path, name)
            if isinstance(method, Found) and method.offer.kind == "function":
                scope.take("run", method.node)
            elif isinstance(method, Elsewhere) and name == "__init__" and found.offer.kind == "class":
                _call_named(scope, method.path.removesuffix(".__init__"), arguments, keywords)
        return Instance(path)
    if outcome := scope.owner.result(found, tuple(arguments), {key: value for key, _, value in keywords.items}):
        for step in outcome[1]:
            scope.take(step.kind, step.target, step.keyword, step.guard)
        return outcome[0]
    if found.offer.kind == "function":
        scope.take("run", found.node)
    return UNKNOWN
