"""The names that one module offers."""

import ast
import re
from collections.abc import Iterable, Iterator

from envdoctor.apidrift.extract.source import Function, Parsed
from envdoctor.apidrift.model import ANY_KEYWORD, DYNAMIC, OPAQUE, STARS, Offer

_LAZY = ("_LazyModule(", "\n__getattr__", "\ndef __getattr__(")
_MAKES_NAMES = ("globals()[", "globals().update", "vars()[", "sys.modules[__name__]", "setattr(sys.modules")
_MAKES_MODULES = re.compile(r"sys\.modules\[[^\n]*\] =[^=]")
# A `__getattr__` that asks another object for whatever name it is given, or a loop that copies names in.
_PASSES_NAMES_ON = re.compile(
    r"^def __getattr__\((\w+).*\n(?:(?! +if \1 (?:in|==|not in) )(?: .*)?\n)*? .*getattr\([\w.]+, \1\b"
    r"|^for .*\n(?: .*\n)*? +(?:globals\(\)|_globals)\[\w+\] =",
    re.MULTILINE,
)
_QUOTED_NAME = re.compile(r"""["'}]\.?(\w+)["']""")
_ASSIGNED_MEMBER = re.compile(r"self\.(\w+)(?=(?:: [^=\n]+|(?:, [\w.]+)+\)?)? ?=[^=])")
_SETS_ANY_MEMBER = ("setattr(self, ", "self.__dict__ =", "self.__dict__.update")
_POPPED = re.compile(r"""kwargs\.pop\(["'](\w+)""")
_PLAIN_BASES = ("object", "ABC", "Generic", "Protocol")
# Any other decorator may take keywords of its own.
_TRANSPARENT = re.compile(
    r"staticmethod|classmethod|abstractmethod|contextmanager|lru_cache|cache|no_grad|inference_mode|deprecate_kwarg"
    r"|\w*docstring\w*|_deprecate_\w+|requires|dataclass|override|set_module"
)


def dotted(node: ast.expr) -> str:
    """`a.b.c`, less any call or subscript at its end; empty for other expressions."""
    match node:
        case ast.Name():
            return node.id
        case ast.Attribute() if isinstance(node.value, ast.Name | ast.Attribute) and (owner := dotted(node.value)):
            return f"{owner}.{node.attr}"
        case ast.Call():
            return dotted(node.func)
        case ast.Subscript():
            return dotted(node.value)
    return ""


def imported_from(statement: ast.ImportFrom, package: str) -> str:
    parents = package.split(".")[: package.count(".") + 2 - statement.level] if statement.level else []
    return ".".join([*parents, *filter(None, [statement.module])])


def read_surface(parsed: Parsed, module: str, package: str, *, has_stub: bool = False) -> dict[str, Offer]:
    reader = _Reader(parsed, module, package)
    surface: dict[str, Offer] = {}
    for name, offer in reader.offers(parsed.statements):
        earlier = surface.get(name, offer)
        if name == STARS:
            offer = Offer("alias", tuple(dict.fromkeys(earlier.targets + offer.targets)))
        elif earlier.kind == offer.kind == "function":  # overloads, or one for each case
            offer = Offer("function", keywords=tuple(dict.fromkeys(earlier.keywords + offer.keywords)))
        elif earlier != offer:
            offer = Offer()
        surface[name] = offer
    for name in re.findall(r"\w+", " ".join(re.findall(r"  global (.*)", parsed.text))):
        surface.setdefault(name, Offer())
    makes_modules = module == package and _MAKES_MODULES.search(parsed.text)
    if reader.lazy or makes_modules or any(each in parsed.text for each in _MAKES_NAMES):
        # Such a module spells out what it serves, unless it has a stub: NumPy also spells out what it refuses.
        for name in (DYNAMIC, *(() if has_stub else _QUOTED_NAME.findall(parsed.text))):
            surface.setdefault(name, Offer())
    if "." in module and _PASSES_NAMES_ON.search(parsed.text):
        surface[OPAQUE] = Offer()
    return surface


class _Reader:
    def __init__(self, parsed: Parsed, module: str, package: str) -> None:
        self._parsed, self._module, self._package = parsed, module, package
        self.lazy = any(each in f"\n{parsed.text}" for each in _LAZY)
        # transformers and TRL serve a placeholder for what they list under a condition that does not hold.
        self._conditional = {
            node.value
            for statement in (parsed.statements if self.lazy else ())
            if isinstance(statement, ast.Try) and not _needs_only_torch(statement)
            for node in ast.walk(statement)
            if isinstance(node, ast.Constant)
        }

    def offers(self, statements: Iterable[ast.stmt], on_demand: bool = False) -> Iterator[tuple[str, Offer]]:
        for statement in statements:
            match statement:
                case ast.Import():
                    for each in statement.names:
                        target = each.name if each.asname else each.name.partition(".")[0]
                        yield each.asname or target, Offer("alias", (target,))
                case ast.ImportFrom():
                    origin = imported_from(statement, self._package)
                    for each in statement.names:
                        target = origin if each.name == STARS else f"{origin}.{each.name}"
                        lazy = on_demand and each.name not in self._conditional
                        yield each.asname or each.name, Offer("lazy" if lazy else "alias", (target,))
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    yield statement.name, _function(statement, self._parsed)
                case ast.ClassDef():
                    yield from self._class(statement)
                case ast.If() if _is_for_type_checkers(statement.test):
                    yield from self.offers(statement.body, self.lazy)  # a lazy module tells them what it will load
                    yield from self.offers(statement.orelse)
                case ast.Try() if on_demand and _needs_only_torch(statement):
                    yield from self.offers(statement.orelse, on_demand)
                case _:
                    yield from ((name, Offer()) for name in _assigned(statement))
                    yield from self.offers(_inner(statement))

    def _class(self, definition: ast.ClassDef) -> Iterator[tuple[str, Offer]]:
        members = dict(self.offers(definition.body))
        for method in definition.body:
            if isinstance(method, Function):
                text = self._parsed.unparsed_body(method) or ast.unparse(method)
                for name in _ASSIGNED_MEMBER.findall(text) + [DYNAMIC] * any(each in text for each in _SETS_ANY_MEMBER):
                    members.setdefault(name, Offer())
        names = [dotted(base) or "unknown" for base in definition.bases]
        bases = tuple(f"{self._module}.{name}" for name in names if name.rpartition(".")[2] not in _PLAIN_BASES)
        if any(dotted(each).endswith("dataclass") for each in definition.decorator_list):
            fields = [dotted(each.target) for each in definition.body if isinstance(each, ast.AnnAssign)]
            if "pydantic.dataclasses" in self._parsed.text:  # its dataclasses pass over keywords that they do not know
                fields.append(ANY_KEYWORD)
            yield definition.name, Offer("dataclass", bases, (*fields, *_added_keywords(definition)))
        else:
            if _added_keywords(definition) or definition.keywords:  # a decorator or metaclass may do anything
                members.setdefault("__new__", Offer())
            if any(not dotted(each.value).endswith("ABCMeta") for each in definition.keywords):
                members.setdefault(DYNAMIC, Offer())
            yield definition.name, Offer("class", bases)
        for name, offer in members.items():
            if "." not in name:
                yield f"{definition.name}.{name}", offer if offer.kind == "function" else Offer()


def _is_for_type_checkers(test: ast.expr) -> bool:
    return any(dotted(each).endswith("TYPE_CHECKING") for each in getattr(test, "values", [test]))


def _needs_only_torch(statement: ast.Try) -> bool:
    """`try: if not is_torch_available(): raise ...`, around names that are placeholders only without torch."""
    return isinstance(first := statement.body[0], ast.If) and ast.unparse(first.test) == "not is_torch_available()"


def _function(definition: Function, parsed: Parsed) -> Offer:
    if any(dotted(each).endswith(("property", ".setter")) for each in definition.decorator_list):
        return Offer()
    arguments = definition.args
    names = [each.arg for each in (*arguments.args, *arguments.kwonlyargs) if each.arg not in ("self", "cls")]
    names += [ANY_KEYWORD] * bool(arguments.kwarg)
    if definition.name == "from_pretrained":  # it takes most of its options out of **kwargs
        names += _POPPED.findall(parsed.unparsed_body(definition) or ast.unparse(definition))
    return Offer("function", keywords=tuple(dict.fromkeys([*names, *_added_keywords(definition)])))


def _added_keywords(definition: Function | ast.ClassDef) -> list[str]:
    added = []
    for decorator in definition.decorator_list:
        name = dotted(decorator).rpartition(".")[2]
        if name == "deprecate_kwarg" and isinstance(decorator, ast.Call):
            given = [*decorator.args, *(each.value for each in decorator.keywords if each.arg == "old_name")]
            added += [str(each.value) for each in given[:1] if isinstance(each, ast.Constant)]
        elif name != "overload" and not _TRANSPARENT.fullmatch(name):
            added.append(ANY_KEYWORD)
    return added


def _assigned(statement: ast.stmt) -> Iterator[str]:
    match statement:
        case ast.Assign():
            targets = statement.targets
        case ast.AnnAssign() | ast.For():
            targets = [statement.target]
        case ast.With():
            targets = [item.optional_vars for item in statement.items if item.optional_vars]
        case _:
            targets = [name] if isinstance(name := getattr(statement, "name", None), ast.Name) else []  # `type X = ...`
    for target in targets:
        parts = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
        yield from (part.id for part in parts if isinstance(part, ast.Name))


def _inner(statement: ast.stmt) -> Iterator[ast.stmt]:
    for field in ("body", "orelse", "finalbody"):
        yield from getattr(statement, field, ())
    for branch in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield from branch.body
