"""The calls in Python source and the values of their arguments, from its syntax tree. Nothing is run."""

import ast
import operator
import re
import warnings
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from envdoctor.jobs.script.control_flow import Branch, Context, Scope, live_nodes
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.settings import UNKNOWN

MORE = "**"  # among a call's arguments where it is given some that cannot be seen
_MAX_STEPS = 200  # of working out one value, since names may refer to one another without end
# Steps for a whole script, since one large value may be named in many places.
_BASE_WORK, _WORK_PER_NODE = 500_000, 50
_MOST_CHANGED_KEYS = 20  # of one dict, that are followed
_LONGEST_TEXT = 4096
_LONGEST_NAME = 200
_DTYPE = re.compile(r"b?float\w*|half|double|u?int\d+")
_MUTATORS = ("update", "pop", "popitem", "setdefault", "clear", "append", "extend", "insert", "remove")
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


class Call(NamedTuple):
    path: str  # the dotted name, with imports resolved
    node: ast.Call
    branch: Branch

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def conditional(self) -> bool:
        return not self.branch.certain


class _Binding(NamedTuple):
    position: tuple[int, int]
    branch: Branch
    value: ast.expr | None  # None if it is not a plain assignment


def parse_python(text: str, name: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in the user's strings
            return ast.parse(text)
    except SyntaxError as error:
        raise EnvdoctorError(f"{name}, line {error.lineno or 1}: not valid Python: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise EnvdoctorError(f"{name} cannot be parsed as Python: it is nested too deeply, or is not text") from None


class ScriptTree:
    """An index of the code in a script that may run, given the outcome of the tests in `decided`."""

    def __init__(self, tree: ast.Module, name: str, decided: Mapping[ast.expr, bool]) -> None:
        self.name = name
        self.imports: dict[str, str] = {}
        self.star_imports: list[str] = []
        self.classes: dict[str, ast.ClassDef] = {}
        self.tests: list[ast.expr] = []  # of each `if`
        self.altered: dict[str, set[str]] = defaultdict(set)  # for each attribute, the names on which it is assigned
        self.origins: dict[str, set[ast.AST]] = defaultdict(set)  # all that a dotted name may get its value from
        self.returns: dict[str, list[ast.expr]] = defaultdict(list)  # by the function's name
        self.statements: set[ast.expr] = set()  # expressions whose value is dropped
        # The names that hold the parsed command line, and the attributes that they are known to have.
        self.namespaces: set[str] = set()
        self.options: dict[str, Any] = {}
        self._assigned: dict[str, list[ast.expr]] = defaultdict(list)  # by attribute
        self._bindings: dict[tuple[Scope, str], list[_Binding]] = defaultdict(list)
        self._mutated: set[str] = set()  # names whose value changes in a way that is not followed
        self._mutated_keys: dict[str, dict[str, ast.expr]] = defaultdict(dict)
        self._contexts: dict[ast.Name, Context] = {}
        nodes = live_nodes(tree, decided)
        self._work_limit = self._work_left = _BASE_WORK + _WORK_PER_NODE * len(nodes)
        for node, _ in nodes:
            self._note_import(node)
        plain: dict[ast.AST, ast.expr | None] = {
            target: node.value
            for node, _ in nodes
            if isinstance(node, ast.Assign | ast.AnnAssign)
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        }
        plain.update(_sole_arguments([node for node, _ in nodes]))
        for node, context in nodes:
            if isinstance(node, ast.expr | ast.arg):
                self._note_expression(node, context, plain)
            else:
                self._note_statement(node, context)
        self._mutated |= {name for name, keys in self._mutated_keys.items() if len(keys) > _MOST_CHANGED_KEYS}
        self._mutated |= {*self.imports, *self.classes}  # as in `wandb = None` before `import wandb`
        for bindings in self._bindings.values():
            bindings.sort(key=lambda binding: binding.position)
        self.calls = [Call(self.path(node.func), node, at.branch) for node, at in nodes if isinstance(node, ast.Call)]
        self.calls.sort(key=lambda call: (call.node.lineno, call.node.col_offset))
        self._note_parameters({node.name: node for node, _ in nodes if isinstance(node, ast.FunctionDef)})

    def _spend(self, steps: int) -> None:
        self._work_left -= steps
        if self._work_left < 0:
            limit = f"the limit of {self._work_limit:,} steps"
            raise EnvdoctorError(f"{self.name}: reading its arguments takes more than {limit}")

    def _note_import(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                self.imports[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            for alias in node.names:
                if alias.name == "*":
                    self.star_imports.append(module)
                else:
                    self.imports[alias.asname or alias.name] = f"{module}.{alias.name}"

    def _note_expression(
        self, node: ast.expr | ast.arg, context: Context, plain: Mapping[ast.AST, ast.expr | None]
    ) -> None:
        match node:
            case ast.Name(ctx=ast.Load()):
                self._contexts[node] = context
            case ast.Name(id=name) | ast.arg(arg=name):
                value = plain.get(node)
                # In `x = f(x)`, the second x is still the old one.
                end = value if value and isinstance(node, ast.Name) else node
                position = (end.end_lineno or 0, end.end_col_offset or 0)
                self._bindings[context.scope, name].append(_Binding(position, context.branch, value))
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store() | ast.Del(), slice=key):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    self._mutated_keys[name][key.value] = node
                else:
                    self._mutated.add(name)
            case ast.Subscript(ctx=ast.Store() | ast.Del(), value=inner):
                self._mutated.add(_root_name(inner))
            case ast.Attribute(ctx=ast.Store()):
                self.altered[node.attr].add(self.path(node.value))
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="pop"), args=[ast.Constant(str(key)), *_]):
                self._mutated_keys[name][key] = node
            case ast.Call(func=ast.Attribute(value=receiver, attr=method)) if method in _MUTATORS:
                self._mutated.add(_root_name(receiver))
            case ast.IfExp(test=test):
                self.tests.append(test)

    def _note_statement(self, node: ast.AST, context: Context) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    for part in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
                        self._note_assignment(part, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._note_assignment(target, value)
            case ast.FunctionDef(name=name):
                self.origins[name].add(node)
            case ast.ClassDef(name=name):
                self.origins[name].add(node)
                self.classes[self.imports.get(name, name)] = node  # `class Trainer(Trainer)` hides the import
            case ast.Return(value=ast.expr() as value):
                self.returns[context.scope.name].append(value)
            case ast.Expr(value=value):
                self.statements.add(value)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                self._mutated.update(names)
            case ast.If(test=test):
                self.tests.append(test)

    def _note_assignment(self, target: ast.expr, value: ast.expr) -> None:
        self.origins[self.path(target)].add(value)
        if isinstance(target, ast.Attribute):
            self._assigned[target.attr].append(value)

    def _note_parameters(self, functions: dict[str, ast.FunctionDef]) -> None:
        for call in self.calls:
            if function := functions.get(call.path):
                given = dict(zip((each.arg for each in function.args.args), call.node.args, strict=False))
                given |= {keyword.arg: keyword.value for keyword in call.node.keywords if keyword.arg}
                for name, value in given.items():
                    self.origins[name].add(value)

    def assigned_to(self, attribute: str) -> list[ast.expr]:
        """The values that this attribute of anything is given."""
        return list(self._assigned.get(attribute, ()))

    def path(self, node: ast.expr) -> str:
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        root = self.imports.get(node.id, node.id) if isinstance(node, ast.Name) else "?"
        self._spend(len(parts))
        return ".".join(part[:_LONGEST_NAME] for part in (root, *reversed(parts)))

    def resolve(self, node: ast.expr) -> ast.expr:
        """The expression that a name stands for, and the side that `a if test else b` takes, where that is certain."""
        return self._resolve(node, iter(range(_MAX_STEPS)))

    def _resolve(self, node: ast.expr, steps: Iterator[int]) -> ast.expr:
        while next(steps, None) is not None:
            self._spend(1)
            if isinstance(node, ast.Name) and (bound := self._bound_to(node)):
                if changed := self._mutated_keys.get(node.id):
                    # The same dict, with a value that cannot be worked out for each key that changes.
                    keys: list[ast.expr | None] = [None, *map(ast.Constant, changed)]
                    return ast.copy_location(ast.Dict(keys, [bound, *changed.values()]), bound)
                node = bound
            elif isinstance(node, ast.IfExp) and (taken := self._truth(node.test, steps)) is not None:
                node = node.body if taken else node.orelse
            else:
                break
        return node

    def _bound_to(self, use: ast.Name) -> ast.expr | None:
        """The value of the one assignment that can reach this use of a name."""
        if use.id in self._mutated or not (context := self._contexts.get(use)):
            return None
        if bindings := self._bindings.get((context.scope, use.id)):
            earlier = bisect_right(bindings, (use.lineno, use.col_offset), key=lambda binding: binding.position)
            if not earlier or (context.in_loop and earlier < len(bindings)):
                return None
            last = bindings[earlier - 1]
            return last.value if context.branch.lies_in(last.branch) else None
        scope = context.scope
        while scope.parent and not bindings:
            scope = scope.parent
            bindings = None if scope.is_class else self._bindings.get((scope, use.id))
        # A function may be called at any time, so the name must have just one value in the scope around it.
        return bindings[0].value if bindings and len(bindings) == 1 and bindings[0].branch is scope.entry else None

    def keywords(self, node: ast.expr, depth: int = 0) -> dict[str, ast.expr]:
        """The named arguments of a call, or the items of a dict."""
        pairs: list[tuple[object, ast.expr]]
        if isinstance(node, ast.Call):
            pairs = [(keyword.arg, keyword.value) for keyword in node.keywords]
        elif isinstance(node, ast.Dict):
            pairs = [(getattr(key, "value", key), value) for key, value in zip(node.keys, node.values, strict=True)]
        else:
            return {MORE: node}
        self._spend(len(pairs))
        visible = depth < 3 and sum(key is None for key, _ in pairs) < 5
        found: dict[str, ast.expr] = {}
        for key, value in pairs:
            if isinstance(key, str):
                found[key] = value
            elif key is None and visible and self._is_dict(spread := self.resolve(value)):
                found |= self.keywords(spread, depth + 1)
            else:
                found[MORE] = value
        return found

    def argument(self, call: Call, *names: str) -> Any:
        """The value of a call's first argument, which may be given by one of these names."""
        given = self.keywords(call.node)
        node = next((given[name] for name in names if name in given), next(iter(call.node.args), None))
        return self.value(node) if node else UNKNOWN

    def _is_dict(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Dict) or (
            isinstance(node, ast.Call) and self.path(node.func) == "dict" and not node.args
        )

    def truth(self, test: ast.expr) -> bool | None:
        """The outcome of a test, if it is known."""
        return self._truth(test, iter(range(_MAX_STEPS)))

    def _truth(self, test: ast.expr, steps: Iterator[int]) -> bool | None:
        if isinstance(test, ast.BoolOp) and next(steps, None) is not None:
            self._spend(len(test.values))
            truths = {self._truth(value, steps) for value in test.values}
            deciding = isinstance(test.op, ast.Or)
            return deciding if deciding in truths else None if None in truths else not deciding
        value = self._value(test, steps)
        # A list or dict may have been filled since, through another name for it.
        return None if value is UNKNOWN or isinstance(value, list | dict) else bool(value)

    def value(self, node: ast.expr) -> Any:
        """A literal, a torch dtype's name, a dict or list of these, or UNKNOWN."""
        return self._value(node, iter(range(_MAX_STEPS)))

    def _value(self, node: ast.expr, steps: Iterator[int]) -> Any:
        self._spend(1)
        if next(steps, None) is None:
            return UNKNOWN
        match node := self._resolve(node, steps):
            case ast.Constant(value=value):
                return value if _could_be_setting(value) else UNKNOWN
            case ast.Attribute(value=owner, attr=name):
                if self.path(owner) == "torch":
                    return name if _DTYPE.fullmatch(name) else UNKNOWN
                return self.options.get(name, UNKNOWN) if self.path(owner) in self.namespaces else UNKNOWN
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._value(item, steps) for item in items]
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                truth = self._truth(operand, steps)
                return UNKNOWN if truth is None else not truth
            case ast.BoolOp(op=operation, values=[*firsts, last]):
                for operand in firsts:
                    if (truth := self._truth(operand, steps)) is None:
                        return UNKNOWN
                    if truth == isinstance(operation, ast.Or):
                        return self._value(operand, steps)
                return self._value(last, steps)
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                if isinstance(comparison, ast.In | ast.NotIn) and isinstance(right, ast.Name):
                    return UNKNOWN  # as above
                return _compare(self._value(left, steps), comparison, self._value(right, steps))
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, name]) if self.path(owner) == "torch":
                return self._value(name, steps)
        if self._is_dict(node):
            return {key: self._value(item, steps) for key, item in self.keywords(node).items()}
        return UNKNOWN


def _sole_arguments(nodes: list[ast.AST]) -> Iterator[tuple[ast.arg, ast.expr | None]]:
    """What each parameter is given, in the functions that are called from just one place."""
    mentions = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    mentions.update(node.name for node in nodes if isinstance(node, ast.FunctionDef))
    calls = {node.func.id: node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    for function in nodes:
        if not isinstance(function, ast.FunctionDef) or function.decorator_list or mentions[function.name] != 2:
            continue
        call, signature = calls.get(function.name), function.args
        positional = [*signature.posonlyargs, *signature.args]
        is_method = bool(positional) and positional[0].arg == "self"
        if not call or is_method or any(isinstance(each, ast.Starred) for each in call.args):
            continue
        named = {keyword.arg: keyword.value for keyword in call.keywords}
        given: dict[ast.arg, ast.expr | None] = {}
        if None not in named:  # else ** may hold any of them
            given.update(zip(reversed(positional), reversed(signature.defaults), strict=False))
            given.update(zip(signature.kwonlyargs, signature.kw_defaults, strict=True))
        given.update(zip(positional, call.args, strict=False))
        given.update((each, named[each.arg]) for each in (*positional, *signature.kwonlyargs) if each.arg in named)
        yield from given.items()


def _compare(left: Any, comparison: ast.cmpop, right: Any) -> Any:
    is_search = isinstance(right, list) and isinstance(comparison, ast.In | ast.NotIn)
    operands = [left, *(right if is_search else [right])]
    if any(operand is UNKNOWN or isinstance(operand, list | dict) for operand in operands):
        return UNKNOWN
    if len({isinstance(operand, str) for operand in operands if operand is not None}) > 1:
        return UNKNOWN  # the type of an option's value may have been misjudged
    try:
        return _COMPARISONS[type(comparison)](left, right)
    except TypeError:
        return UNKNOWN


def _root_name(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _could_be_setting(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_TEXT
    return value.bit_length() <= 64 if isinstance(value, int) else isinstance(value, float | None)
