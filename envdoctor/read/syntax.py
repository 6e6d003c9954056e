"""The calls in Python source and their literal arguments, from its syntax tree. Nothing is run."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.setup import UNKNOWN

MORE = "**"  # among a call's arguments where it is given some that cannot be seen
_MAX_STEPS = 200  # of working out one value, since names may refer to one another without end
_MAX_WORK = 1_000_000  # steps for a whole script, since one large value may be named in many places
_LONGEST_TEXT = 4096
_LONGEST_NAME = 200
_BRANCHES = (ast.If, ast.IfExp, ast.ExceptHandler, ast.Match, ast.BoolOp)


class Call(NamedTuple):
    path: str  # the dotted name, with imports resolved
    node: ast.Call
    conditional: bool

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


def parse_python(text: str, name: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in the user's strings
            return ast.parse(text)
    except SyntaxError as error:
        raise EnvdoctorError(f"{name}, line {error.lineno or 1}: not valid Python: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise EnvdoctorError(f"{name} cannot be parsed as Python: it is nested too deeply, or is not text") from None


class Source:
    def __init__(self, tree: ast.Module, name: str) -> None:
        self.name = name
        self._work = 0
        self.imports: dict[str, str] = {}
        self.classes: list[ast.ClassDef] = []
        self.bindings: dict[str, list[ast.expr | None]] = defaultdict(list)  # None: bound to who knows what
        self.altered: set[tuple[str, str]] = set()  # (name, attribute) that is assigned to somewhere
        self.origins: dict[str, set[ast.AST]] = defaultdict(set)  # all that a dotted name may get its value from
        self.statements: set[ast.expr] = set()  # expressions whose value is dropped
        nodes = list(_walk(tree))
        plain = {
            id(target): node.value
            for node, conditional in nodes
            if isinstance(node, ast.Assign | ast.AnnAssign) and not conditional
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        }
        for node, _ in nodes:
            self._note(node, plain)
        for node, _ in nodes:
            self._note_origin(node)
        self.calls = [Call(self.path(node.func), node, maybe) for node, maybe in nodes if isinstance(node, ast.Call)]
        self.calls.sort(key=lambda call: (call.node.lineno, call.node.col_offset))
        self._note_parameters({node.name: node for node, _ in nodes if isinstance(node, ast.FunctionDef)})

    def _spend(self, steps: int) -> None:
        self._work += steps
        if self._work > _MAX_WORK:
            raise EnvdoctorError(f"{self.name}: reading its arguments takes more than the limit of {_MAX_WORK:,} steps")

    def _note(self, node: ast.AST, plain: dict[int, ast.expr | None]) -> None:
        match node:
            case ast.Import(names=names):
                self.imports |= {each.asname or each.name: each.name for each in names}
            case ast.ImportFrom(module=module, names=names):
                self.imports |= {each.asname or each.name: f"{module or ''}.{each.name}" for each in names}
            case ast.ClassDef():
                self.classes.append(node)
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                self.bindings[name].append(plain.get(id(node)))
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()):
                self.bindings[name].append(None)
            case ast.Attribute(value=ast.Name(id=name), attr="update" | "pop" | "setdefault"):
                self.bindings[name].append(None)
            case ast.Attribute(value=ast.Name(id=name), attr=attribute, ctx=ast.Store()):
                self.altered.add((name, attribute))

    def _note_origin(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    for each in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
                        self.origins[self.path(each)].add(value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self.origins[self.path(target)].add(value)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                self.origins[name].add(node)
            case ast.Expr(value=value):
                self.statements.add(value)

    def _note_parameters(self, functions: dict[str, ast.FunctionDef]) -> None:
        for call in self.calls:
            if function := functions.get(call.path):
                by_position = zip((each.arg for each in function.args.args), call.node.args, strict=False)
                for name, value in (dict(by_position) | self.keywords(call.node)).items():
                    self.origins[name].add(value)

    def assigned_to(self, attribute: str) -> list[ast.expr]:
        """The values that this attribute of anything is given."""
        given = [each for name, values in self.origins.items() if name.endswith(f".{attribute}") for each in values]
        return [each for each in given if isinstance(each, ast.expr)]

    def path(self, node: ast.expr) -> str:
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        root = self.imports.get(node.id, node.id) if isinstance(node, ast.Name) else "?"
        self._spend(len(parts))
        return ".".join(part[:_LONGEST_NAME] for part in (root, *reversed(parts)))

    def resolve(self, node: ast.expr) -> ast.expr:
        """What a name stands for, if it is bound exactly once."""
        for _ in range(10):
            bound = self.bindings.get(node.id, []) if isinstance(node, ast.Name) else []
            if len(bound) != 1 or bound[0] is None:
                break
            node = bound[0]
        return node

    def keywords(self, node: ast.expr, depth: int = 0) -> dict[str, ast.expr]:
        """The named arguments of a call, or the items of a dict."""
        pairs: list[tuple[object, ast.expr]]
        if isinstance(node, ast.Call):
            pairs = [(keyword.arg, keyword.value) for keyword in node.keywords]
        elif isinstance(node, ast.Dict):
            pairs = [(getattr(key, "value", None), value) for key, value in zip(node.keys, node.values, strict=True)]
        else:
            return {MORE: node}
        self._spend(len(pairs))
        found = {key: value for key, value in pairs if isinstance(key, str)}
        spread = [self.resolve(value) for key, value in pairs if not isinstance(key, str)]
        for each in spread:
            visible = depth < 2 and len(spread) < 5 and self._is_dict(each)
            found = (self.keywords(each, depth + 1) if visible else {MORE: each}) | found
        return found

    def argument(self, call: Call, *names: str) -> Any:
        """The value of a call's first argument, which may be given by one of these names."""
        given = self.keywords(call.node)
        node = next((given[name] for name in names if name in given), next(iter(call.node.args), None))
        return self.value(node) if node else UNKNOWN

    def _is_dict(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Dict) or (isinstance(node, ast.Call) and self.path(node.func) == "dict")

    def value(self, node: ast.expr) -> Any:
        """A literal, a torch dtype's name, a dict or list of these, or UNKNOWN."""
        return self._value(node, iter(range(_MAX_STEPS)))

    def _value(self, node: ast.expr, steps: Iterator[int]) -> Any:
        self._spend(1)
        if next(steps, None) is None:
            return UNKNOWN
        node = self.resolve(node)
        if isinstance(node, ast.Constant):
            return node.value if _could_be_setting(node.value) else UNKNOWN
        if isinstance(node, ast.Attribute) and self.path(node).rpartition(".")[0] == "torch":
            return node.attr
        if isinstance(node, ast.List | ast.Tuple):
            return [self._value(each, steps) for each in node.elts]
        if self._is_dict(node):
            return {key: self._value(each, steps) for key, each in self.keywords(node).items()}
        if isinstance(node, ast.Call) and self.path(node.func) == "getattr" and len(node.args) == 2:
            return self._value(node.args[1], steps) if self.path(node.args[0]) == "torch" else UNKNOWN
        return UNKNOWN


def _could_be_setting(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_TEXT
    return value.bit_length() <= 64 if isinstance(value, int) else isinstance(value, float | None)


def _walk(tree: ast.Module) -> Iterator[tuple[ast.AST, bool]]:
    """Every node, and whether it lies in a branch that may not be taken."""
    pending: list[tuple[ast.AST, bool]] = [(tree, False)]
    while pending:
        node, conditional = pending.pop()
        yield node, conditional
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.If(test=ast.Constant(value=taken)):  # notebooks switch cells off with `if False:`
                children = [*(node.body if taken else node.orelse)]
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                pass
            case _:
                conditional = conditional or isinstance(node, _BRANCHES)
        pending += [(child, conditional) for child in reversed(children)]
