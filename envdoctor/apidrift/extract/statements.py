"""Follows the statements of a module or function, keeping track of the guard under which each runs."""

import ast
import re
from collections.abc import Callable, Sequence

from envdoctor.apidrift.extract.expressions import condition, evaluate, item
from envdoctor.apidrift.extract.scope import Scope
from envdoctor.apidrift.extract.source import Function
from envdoctor.apidrift.extract.symbols import dotted, imported_from
from envdoctor.apidrift.extract.values import UNKNOWN, Named, Table, Test, Value, each_way, either, is_constant
from envdoctor.apidrift.guards import MAYBE, UNDECIDED, Guard, all_of, any_of, assuming, atoms, chosen, negated
from envdoctor.apidrift.model import StepKind, top
from envdoctor.apidrift.walk.names import Found

_SWALLOWS = re.compile(r"Exception|Import|NotFound|NotAvailable|Attribute|Type|Runtime")
_MOST_ROUNDS = 40


class Statements:
    """Each method returns the guard under which the next statement runs."""

    def __init__(self, scope: Scope, *, exact: bool = False, annotations: bool = False) -> None:
        self._scope = scope
        self._exact = exact  # for a function whose result counts
        self._annotations = annotations  # are they evaluated?
        self._test: Guard = True  # of the innermost `if`
        self.returns: list[tuple[Guard, Value]] = []

    def run(self, statements: Sequence[ast.stmt]) -> Guard:
        goes_on: Guard = True
        before = self._scope.guard
        for statement in statements:
            if self._scope.guard is False:
                break
            self._scope.line = statement.lineno
            if (onward := self._statement(statement)) is not True:
                goes_on = all_of(goes_on, onward)
                self._scope.guard = all_of(before, goes_on)
        self._scope.guard = before
        return goes_on

    def _statement(self, node: ast.stmt) -> Guard:
        scope = self._scope
        match node:
            case ast.Expr():
                evaluate(scope, node.value)
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Assign():
                value = evaluate(scope, node.value)
                if (value == UNKNOWN or value == Test(MAYBE)) and scope.is_about_versions(node.value):
                    value = Test(UNDECIDED)
                for target in node.targets:
                    self._assign(target, value)
            case ast.AnnAssign() | ast.AugAssign():
                if isinstance(node, ast.AnnAssign) and self._annotations:
                    evaluate(scope, node.annotation)
                value = evaluate(scope, node.value)
                self._assign(node.target, value if isinstance(node, ast.AnnAssign) else UNKNOWN)
            case ast.Delete():
                for target in node.targets:
                    self._assign(target.value if isinstance(target, ast.Subscript) else target, UNKNOWN)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._define(node)
            case ast.If():
                return self._if(node)
            case ast.Try():
                return all_of(self._try(node), self.run(node.finalbody))
            case ast.With():
                return self._with(node)
            case ast.For() | ast.While():
                self._loop(node)
            case ast.Return():
                value = evaluate(scope, node.value) if node.value else None
                self.returns.append((all_of(scope.guard, negated(any_of(*scope.failures or ()))), value))
                return False
            case ast.Continue() | ast.Break():
                return False
            case ast.Raise():
                if scope.failures is not None or any(
                    atom != MAYBE and "job:" not in atom for atom in atoms(self._test)
                ):
                    scope.take("refusal", dotted(node.exc).rpartition(".")[2] if node.exc else "Exception")
        return True

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        variables = self._scope.variables
        for each in node.names:
            if isinstance(node, ast.Import):
                self._load("module", each.name)
                variables[each.asname or top(each.name)] = Named(each.name if each.asname else top(each.name))
                continue
            origin = imported_from(node, self._scope.package)
            self._annotations &= (origin, each.name) != ("__future__", "annotations")
            self._load("module", origin)
            if each.name != "*":
                self._load("import", f"{origin}.{each.name}")
                variables[each.asname or each.name] = Named(f"{origin}.{each.name}")

    def _load(self, kind: StepKind, path: str) -> None:
        scope = self._scope
        if scope.is_foreign(path):
            scope.take(kind, path)
        elif top(path) == scope.owner.name and scope.reached:
            found = scope.owner.look_up(path, module=kind == "module")
            for module in found.loaded if isinstance(found, Found) else ():
                if not f"{scope.module}.".startswith(f"{module}."):  # a module's parents have run before it
                    scope.take("run", module)

    def _assign(self, target: ast.expr, value: Value) -> None:
        variables = self._scope.variables
        match target:
            case ast.Name():
                variables[target.id] = value
            case ast.Tuple() | ast.List():
                for index, part in enumerate(target.elts):
                    self._assign(part, each_way(value, lambda each: item(each, index)))  # noqa: B023 - called at once
            case ast.Subscript(value=ast.Name(id=name)) if isinstance(table := variables.get(name), Table):
                key = evaluate(self._scope, target.slice)
                variables[name] = table.set(key, True, value) if isinstance(key, str) else table.updated(UNKNOWN)

    def _define(self, node: Function | ast.ClassDef) -> None:
        scope = self._scope
        if scope.reached:
            for expression in (*node.decorator_list, *self._heading(node)):
                evaluate(scope, expression)
            if isinstance(node, ast.ClassDef):
                scope.variables = scope.variables.new_child()
                self.run(node.body)
                scope.variables = scope.variables.parents
        at_top = node.col_offset == 0 or scope.owner.look_up(f"{scope.module}.{node.name}")[1:2] == (node.name,)
        scope.variables[node.name] = Named(f"{scope.module}.{node.name}") if at_top else UNKNOWN

    def _heading(self, node: Function | ast.ClassDef) -> list[ast.expr]:
        if isinstance(node, ast.ClassDef):
            return list(node.bases)
        parameters = (*node.args.args, *node.args.kwonlyargs)
        annotations = [node.returns, *(each.annotation for each in parameters)] if self._annotations else []
        return [part for each in (*node.args.defaults, *node.args.kw_defaults, *annotations) for part in _active(each)]

    def _if(self, node: ast.If) -> Guard:
        test, outer = condition(self._scope, node.test), self._test
        self._test = test
        yes, no = self._branch(test, lambda: self.run(node.body), lambda: self.run(node.orelse))
        self._test = outer
        usual = no is not False and self._is_special_case(node.test)
        return chosen(assuming(test, False) if usual else test, yes, no)

    def _is_special_case(self, test: ast.expr) -> bool:
        """`if something_special: return` is taken not to happen; `if not enabled: return` may well."""
        return not self._exact and not _is_negative(test)

    def _branch(self, test: Guard, yes: Callable[[], Guard], no: Callable[[], Guard]) -> tuple[Guard, Guard]:
        scope, before = self._scope, self._scope.variables
        results = []
        for guard, branch in ((test, yes), (negated(test), no)):
            scope.variables = before.new_child()
            with scope.under(guard):
                results.append((branch() if guard is not False else True, scope.variables))
        scope.variables = before
        (after_yes, if_yes), (after_no, if_no) = results
        for name in {**if_yes.maps[0], **if_no.maps[0]}:
            # Code that uses a name which only one branch binds runs only where that branch did.
            a, b = if_yes.get(name, UNKNOWN), if_no.get(name, UNKNOWN)
            before[name] = b if after_yes is False else a if after_no is False else either(test, a, b)
        return after_yes, after_no

    def _try(self, node: ast.Try) -> Guard:
        handler = next((each for each in node.handlers if _swallows(each)), None)
        if handler is None:
            return all_of(self.run(node.body), self.run(node.orelse))
        failed, goes_on = self._shielded(node.body)
        rescued, passed = self._branch(failed, lambda: self.run(handler.body), lambda: self.run(node.orelse))
        return chosen(failed, rescued, all_of(goes_on, passed))

    def _shielded(self, statements: Sequence[ast.stmt]) -> tuple[Guard, Guard]:
        outer, self._scope.failures = self._scope.failures, []
        goes_on = self.run(statements)
        failures, self._scope.failures = self._scope.failures, outer
        return any_of(*failures), goes_on

    def _with(self, node: ast.With) -> Guard:
        for each in node.items:
            evaluate(self._scope, each.context_expr)
            if each.optional_vars:
                self._assign(each.optional_vars, UNKNOWN)
        if any(dotted(each.context_expr).endswith("suppress") for each in node.items):
            return any_of(*self._shielded(node.body))
        return self.run(node.body)

    def _loop(self, node: ast.For | ast.While) -> None:
        """A loop over a short list of constants is unrolled. Any other is taken to go round once."""
        items = evaluate(self._scope, node.iter if isinstance(node, ast.For) else node.test)
        if isinstance(node, ast.For) and _can_be_unrolled(node, items):
            for value in items:
                self._assign(node.target, value)
                self.run(node.body)
            return
        scope, before, returns = self._scope, self._scope.variables, len(self.returns)
        scope.variables = before.new_child()
        if isinstance(node, ast.For):
            self._assign(node.target, UNKNOWN)
        self.run(node.body)
        for name, value in scope.variables.maps[0].items():
            before[name] = either(MAYBE, value, before.get(name, UNKNOWN))
        scope.variables = before
        self.returns[returns:] = [(all_of(guard, MAYBE), value) for guard, value in self.returns[returns:]]


def _can_be_unrolled(loop: ast.For, items: Value) -> bool:
    """Not one with a loop inside, since their rounds would multiply."""
    inside = (node for statement in loop.body for node in ast.walk(statement))
    is_short = isinstance(items, tuple) and len(items) <= _MOST_ROUNDS and is_constant(items)
    return is_short and not any(isinstance(node, ast.Break | ast.For) for node in inside)


def _active(node: ast.expr | None) -> list[ast.expr]:
    """The parts of an annotation or default that can fail."""
    if isinstance(node, ast.Attribute | ast.Call):
        return [node]
    if isinstance(node, ast.Subscript):
        return _active(node.value) + _active(node.slice)
    if isinstance(node, ast.BinOp):
        return _active(node.left) + _active(node.right)
    return [part for each in node.elts for part in _active(each)] if isinstance(node, ast.Tuple | ast.List) else []


def _swallows(handler: ast.ExceptHandler) -> bool:
    catches = handler.type is None or _SWALLOWS.search(ast.unparse(handler.type)) is not None
    return catches and not isinstance(handler.body[-1], ast.Raise)


def _is_negative(test: ast.expr) -> bool:
    match test:
        case ast.BoolOp():
            return (all if isinstance(test.op, ast.And) else any)(map(_is_negative, test.values))
        case ast.UnaryOp(op=ast.Not()):
            return True
        case ast.Compare(ops=[ast.Is() | ast.NotEq() | ast.NotIn() | ast.Lt() | ast.LtE()]):
            return True
    return False
