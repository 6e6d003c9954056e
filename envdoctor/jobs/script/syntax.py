"""Finds the calls in a Python script and works out the values of their arguments. Nothing is run."""

import ast
import operator
import re
import warnings
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from envdoctor.jobs.script.control_flow import Branch, NameScope, RunContext, live_nodes
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.settings import UNKNOWN

UNSEEN = "**"  # the key among a call's keywords if it is given some that cannot be seen
UNNAMED = "?"  # in a dotted name, for an expression that is not a name: `Trainer().train` is `?.train`
_MAX_STEPS = 200  # of working out one value, since names may refer to one another without end
# Steps for a whole script, since one large value may be named in many places.
_BASE_WORK, _WORK_PER_NODE = 500_000, 50
_MAX_CHANGED_KEYS = 20  # a dict in which more keys change is not followed
_MAX_SPREAD_DEPTH, _MAX_SPREADS = 3, 4  # of `**`: inside one another, and side by side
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
    """A call in the part of a script that may run."""

    path: str  # the dotted name, with imports resolved
    node: ast.Call
    branch: Branch

    @property
    def name(self) -> str:
        """The last part of the dotted name."""
        return self.path.rpartition(".")[2]

    @property
    def receiver(self) -> str:
        """The dotted name of the object, class or module whose attribute is called. Empty for a plain name."""
        return self.path.rpartition(".")[0]

    @property
    def receiver_name(self) -> str:
        """The last part of `receiver`, such as AutoModel in `transformers.AutoModel.from_pretrained`."""
        return self.receiver.rpartition(".")[2]

    @property
    def conditional(self) -> bool:
        """Whether the script may train without making this call."""
        return not self.branch.certain


class _Binding(NamedTuple):
    """One place where a name is given a value."""

    position: tuple[int, int]  # line and column
    branch: Branch
    value: ast.expr | None  # None if it is not a plain assignment


def parse_python(text: str, name: str) -> ast.Module:
    """Parse Python source. Raises EnvdoctorError, with this name for the file, if it is not valid."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in the user's strings
            return ast.parse(text)
    except SyntaxError as error:
        raise EnvdoctorError(f"{name}, line {error.lineno or 1}: not valid Python: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise EnvdoctorError(f"{name} cannot be parsed as Python: it is nested too deeply, or is not text") from None


class ScriptTree:
    """An index of the code in a script that may run, given the outcome of the tests in `decided`.

    `value` and `truth` evaluate an expression as far as that is certain. The work that they may do is limited.
    """

    def __init__(self, module: ast.Module, name: str, decided: Mapping[ast.expr, bool]) -> None:
        self.name = name
        self.imports: dict[str, str] = {}  # the dotted name behind each imported one
        self.star_imports: list[str] = []
        self.classes: dict[str, ast.ClassDef] = {}
        self.tests: list[ast.expr] = []  # of each `if`
        self.owners: dict[str, set[str]] = defaultdict(set)  # by attribute: the names on which it is assigned
        self.origins: dict[str, set[ast.AST]] = defaultdict(set)  # all that a dotted name may get its value from
        self.returns: dict[str, list[ast.expr]] = defaultdict(list)  # by the function's name
        self.discarded: set[ast.expr] = set()  # expressions whose value is dropped
        # The names that hold the parsed command line, and the attributes that they are known to have.
        self.namespaces: set[str] = set()
        self.options: dict[str, Any] = {}
        self._assigned: dict[str, list[ast.expr]] = defaultdict(list)  # by attribute
        self._bindings: dict[tuple[NameScope, str], list[_Binding]] = defaultdict(list)
        self._mutated: set[str] = set()  # names whose value changes in a way that is not followed
        self._mutated_keys: dict[str, dict[str, ast.expr]] = defaultdict(dict)  # by the dict's name
        self._contexts: dict[ast.Name, RunContext] = {}
        nodes = live_nodes(module, decided)
        self._work_limit = self._work_left = _BASE_WORK + _WORK_PER_NODE * len(nodes)
        for node, _ in nodes:
            self._index_import(node)
        bound_values = _bound_values([node for node, _ in nodes])
        for node, context in nodes:
            if isinstance(node, ast.expr | ast.arg):
                self._index_expression(node, context, bound_values)
            else:
                self._index_statement(node, context)
        self._mutated |= {name for name, keys in self._mutated_keys.items() if len(keys) > _MAX_CHANGED_KEYS}
        self._mutated |= {*self.imports, *self.classes}  # as in `wandb = None` before `import wandb`
        for bindings in self._bindings.values():
            bindings.sort(key=lambda binding: binding.position)
        self.calls = [
            Call(self.path(node.func), node, context.branch) for node, context in nodes if isinstance(node, ast.Call)
        ]
        self.calls.sort(key=lambda call: (call.node.lineno, call.node.col_offset))
        self._index_parameters({node.name: node for node, _ in nodes if isinstance(node, ast.FunctionDef)})

    def _spend(self, steps: int) -> None:
        self._work_left -= steps
        if self._work_left < 0:
            raise EnvdoctorError(
                f"{self.name}: working out the values in this script takes more than the limit of "
                f"{self._work_limit:,} steps"
            )

    def _index_import(self, node: ast.AST) -> None:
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

    def _index_expression(
        self, node: ast.expr | ast.arg, context: RunContext, bound_values: Mapping[ast.AST, ast.expr | None]
    ) -> None:
        match node:
            case ast.Name(ctx=ast.Load()):
                self._contexts[node] = context
            case ast.Name(id=name) | ast.arg(arg=name):
                value = bound_values.get(node)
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
                self.owners[node.attr].add(self.path(node.value))
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="pop"), args=[ast.Constant(str(key)), *_]):
                self._mutated_keys[name][key] = node
            case ast.Call(func=ast.Attribute(value=receiver, attr=method)) if method in _MUTATORS:
                self._mutated.add(_root_name(receiver))
            case ast.IfExp(test=test):
                self.tests.append(test)

    def _index_statement(self, node: ast.AST, context: RunContext) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    for part in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
                        self._index_assignment(part, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._index_assignment(target, value)
            case ast.FunctionDef(name=name):
                self.origins[name].add(node)
            case ast.ClassDef(name=name):
                self.origins[name].add(node)
                self.classes[self.imports.get(name, name)] = node  # `class Trainer(Trainer)` hides the import
            case ast.Return(value=ast.expr() as value):
                self.returns[context.scope.name].append(value)
            case ast.Expr(value=value):
                self.discarded.add(value)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                self._mutated.update(names)
            case ast.If(test=test):
                self.tests.append(test)

    def _index_assignment(self, target: ast.expr, value: ast.expr) -> None:
        self.origins[self.path(target)].add(value)
        if isinstance(target, ast.Attribute):
            self._assigned[target.attr].append(value)

    def _index_parameters(self, functions: dict[str, ast.FunctionDef]) -> None:
        """Record the arguments of each call of the script's own functions as origins of their parameters."""
        for call in self.calls:
            if function := functions.get(call.path):
                parameters = (parameter.arg for parameter in function.args.args)
                given = dict(zip(parameters, call.node.args, strict=False))
                given |= {keyword.arg: keyword.value for keyword in call.node.keywords if keyword.arg}
                for name, value in given.items():
                    self.origins[name].add(value)

    def assigned_to(self, attribute: str) -> list[ast.expr]:
        """The values that this attribute of anything is given."""
        return list(self._assigned.get(attribute, ()))

    def calls_behind(self, start: ast.expr, calls: list[Call]) -> list[Call]:
        """Those of the calls that an expression leads back to, through assignments and the script's own functions."""
        ends = {call.node for call in calls}
        seen: set[ast.AST] = set()
        names: set[str] = set()
        pending: list[ast.AST] = [start]
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            if node in ends or (isinstance(node, ast.Attribute) and node.attr == "config"):
                continue  # a model built from another's config shares none of its weights
            if isinstance(node, ast.Name | ast.Attribute) and (name := self.path(node)) not in names:
                names.add(name)
                pending += self.origins.get(name, [])
            pending += ast.iter_child_nodes(node)
        return [call for call in calls if call.node in seen]

    def path(self, node: ast.expr) -> str:
        """The dotted name of an expression, with imports resolved."""
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        root = self.imports.get(node.id, node.id) if isinstance(node, ast.Name) else UNNAMED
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
                return None  # in a loop, a later assignment reaches this use too
            last = bindings[earlier - 1]
            return last.value if context.branch.lies_in(last.branch) else None
        scope = context.scope
        while scope.parent and not bindings:
            scope = scope.parent
            bindings = None if scope.is_class else self._bindings.get((scope, use.id))
        # A function may be called at any time, so the name must have just one value in the scope around it.
        if bindings and len(bindings) == 1 and bindings[0].branch is scope.entry:
            return bindings[0].value
        return None

    def keywords(self, node: ast.expr, depth: int = 0) -> dict[str, ast.expr]:
        """The named arguments of a call, or the items of a dict. Any that cannot be seen are under the key UNSEEN."""
        pairs: list[tuple[object, ast.expr]]
        if isinstance(node, ast.Call):
            pairs = [(keyword.arg, keyword.value) for keyword in node.keywords]
        elif isinstance(node, ast.Dict):
            pairs = [(getattr(key, "value", key), value) for key, value in zip(node.keys, node.values, strict=True)]
        else:
            return {UNSEEN: node}
        self._spend(len(pairs))
        follows_spreads = depth < _MAX_SPREAD_DEPTH and sum(key is None for key, _ in pairs) <= _MAX_SPREADS
        found: dict[str, ast.expr] = {}
        for key, value in pairs:
            if isinstance(key, str):
                found[key] = value
            elif key is None and follows_spreads and self._is_dict(spread := self.resolve(value)):
                found |= self.keywords(spread, depth + 1)
            else:
                found[UNSEEN] = value
        return found

    def first_argument(self, call: Call, *names: str) -> Any:
        """The value of a call's first argument, which may be given by one of these names."""
        given = self.keywords(call.node)
        node = next((given[name] for name in names if name in given), next(iter(call.node.args), None))
        return self.value(node) if node else UNKNOWN

    def _is_dict(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            return self.path(node.func) == "dict" and not node.args
        return isinstance(node, ast.Dict)

    def truth(self, test: ast.expr) -> bool | None:
        """The outcome of a test, if it is known."""
        return self._truth(test, iter(range(_MAX_STEPS)))

    def _truth(self, test: ast.expr, steps: Iterator[int]) -> bool | None:
        if isinstance(test, ast.BoolOp) and next(steps, None) is not None:
            self._spend(len(test.values))
            truths = {self._truth(value, steps) for value in test.values}
            deciding = isinstance(test.op, ast.Or)  # one true operand decides `or`, and one false one `and`
            if deciding in truths:
                return deciding
            return None if None in truths else not deciding
        value = self._value(test, steps)
        # A list or dict may have been filled since, through another name for it.
        return None if value is UNKNOWN or isinstance(value, list | dict) else bool(value)

    def value(self, node: ast.expr) -> Any:
        """The value of an expression: a literal, a torch dtype's name, a dict or list of these, or UNKNOWN."""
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
            case ast.BoolOp(op=operation, values=[*leading, last]):
                for operand in leading:
                    if (truth := self._truth(operand, steps)) is None:
                        return UNKNOWN
                    if truth == isinstance(operation, ast.Or):
                        return self._value(operand, steps)
                return self._value(last, steps)
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                if isinstance(comparison, ast.In | ast.NotIn) and isinstance(right, ast.Name):
                    return UNKNOWN  # the list may have been filled since, through another name
                return _compare(self._value(left, steps), comparison, self._value(right, steps))
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, name]) if self.path(owner) == "torch":
                return self._value(name, steps)
        if self._is_dict(node):
            return {key: self._value(item, steps) for key, item in self.keywords(node).items()}
        return UNKNOWN


def _bound_values(nodes: list[ast.AST]) -> dict[ast.AST, ast.expr | None]:
    """The expression that each target of an assignment is given, and each parameter for which that is certain."""
    values: dict[ast.AST, ast.expr | None] = {}
    for node in nodes:
        if isinstance(node, ast.Assign):
            values.update(dict.fromkeys(node.targets, node.value))
        elif isinstance(node, ast.AnnAssign):
            values[node.target] = node.value
    values.update(_sole_arguments(nodes))
    return values


def _sole_arguments(nodes: list[ast.AST]) -> Iterator[tuple[ast.arg, ast.expr | None]]:
    """What each parameter is given, in the functions that are called from just one place."""
    mentions = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    mentions.update(node.name for node in nodes if isinstance(node, ast.FunctionDef))
    calls = {node.func.id: node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    for function in nodes:
        # Its name appears twice: in its definition, and in the call.
        if not isinstance(function, ast.FunctionDef) or function.decorator_list or mentions[function.name] != 2:
            continue
        call, signature = calls.get(function.name), function.args
        positional = [*signature.posonlyargs, *signature.args]
        is_method = bool(positional) and positional[0].arg == "self"
        if not call or is_method or any(isinstance(argument, ast.Starred) for argument in call.args):
            continue
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        given: dict[ast.arg, ast.expr | None] = {}
        if None not in keywords:  # else ** may overrule any default
            given.update(zip(reversed(positional), reversed(signature.defaults), strict=False))
            given.update(zip(signature.kwonlyargs, signature.kw_defaults, strict=True))
        given.update(zip(positional, call.args, strict=False))
        for parameter in (*positional, *signature.kwonlyargs):
            if parameter.arg in keywords:
                given[parameter] = keywords[parameter.arg]
        yield from given.items()


def _compare(left: Any, comparison: ast.cmpop, right: Any) -> Any:
    """The outcome of a comparison of two values, or UNKNOWN."""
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
    """The `a` of `a[i][j]`. Empty if that is not a name."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _could_be_setting(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_TEXT
    return value.bit_length() <= 64 if isinstance(value, int) else isinstance(value, float | None)
