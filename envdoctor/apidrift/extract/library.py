"""A library read from its source, one module or function at a time, as each is asked for."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from envdoctor.apidrift.extract.beyond_stubs import numpy_names, torch_names
from envdoctor.apidrift.extract.expressions import SELF_CLASS, evaluate
from envdoctor.apidrift.extract.fallbacks import Fallbacks
from envdoctor.apidrift.extract.scope import Outcome, Scope
from envdoctor.apidrift.extract.source import Function, LibrarySource, Parsed, parse
from envdoctor.apidrift.extract.statements import Statements
from envdoctor.apidrift.extract.symbols import dotted, read_surface
from envdoctor.apidrift.extract.values import UNKNOWN, Instance, Named, Value, either
from envdoctor.apidrift.model import DYNAMIC, OPAQUE, STARS, Offer, Step, Surface
from envdoctor.apidrift.walk import names
from envdoctor.apidrift.walk.names import Answer, Found
from envdoctor.libraries.layout import LOADER, layout

_TESTS_WHAT_IS_INSTALLED = re.compile(r"_?(?:is_|has_|check_|get_\w+_version$)\w*|\w+_available")
_EXPORTED = re.compile(rb"^__all__ \+?= \[([^\]]*)", re.MULTILINE)
_SETS_AN_ATTRIBUTE = re.compile(rb"^(\w+)\.(\w+) = ", re.MULTILINE)
_NEVER_A_PLACEHOLDER = re.compile(r"/auto/(?:configuration|modeling|processing|tokenization)_auto")
_LOADER = LOADER.partition(".")[2]
_CONTAINERS = ("Optional", "Union")
_DEEPEST_TEST = 8
_MOST_TESTS = 2000  # with different arguments; transformers makes a few hundred


class SourceLibrary:
    is_script = False
    hopeful = False

    def __init__(self, name: str, source: LibrarySource) -> None:
        self.name, self.source = name, source
        self._surfaces: dict[str, Surface | None] = {}
        self._scopes: dict[str, Scope] = {}
        self._answers: dict[tuple[str, bool], Answer] = {}
        self._outcomes: dict[object, Outcome | None] = {}
        self._depth = 0
        self._fallbacks = Fallbacks(source)

    def has_module(self, module: str) -> bool:
        return self.source.has_module(module) or self._fallbacks.has_module(module)

    def surface(self, module: str) -> Surface | None:
        if module not in self._surfaces:
            self._surfaces[module] = self._read_surface(module)
        return self._surfaces[module]

    def steps(self, node: str) -> Sequence[Step]:
        module, _, name = node.partition(":")
        if not name:
            return list(self._scope(module).steps)
        return (outcome := self._run(module, name, None)) and outcome[1] or ()  # noqa: RUF021

    def look_up(self, path: str, *, module: bool = False) -> Answer:
        if (path, module) not in self._answers:
            self._answers[path, module] = names.look_up(self._only_this, path, module=module)
        return self._answers[path, module]

    def member(self, path: str, name: str, *, inherited: bool = False) -> Answer:
        owner = self.look_up(path)
        if isinstance(owner, Found) and owner.is_class:
            return names.member(self._only_this, owner, name, inherited=inherited)
        return names.Missing(path)

    def variable(self, found: Found) -> Value:
        return UNKNOWN if "." in found.name else self._scope(found.module).variables.get(found.name, UNKNOWN)

    def result(self, found: Found, arguments: tuple[Value, ...], keywords: Mapping[str, Value]) -> Outcome | None:
        if not _TESTS_WHAT_IS_INSTALLED.fullmatch(found.name) or self._depth > _DEEPEST_TEST:
            return None
        key = (found.node, arguments, *keywords.items())
        if key not in self._outcomes and len(self._outcomes) < _MOST_TESTS:
            self._depth += 1
            self._outcomes[key] = self._run(found.module, found.name, (arguments, keywords))
            self._depth -= 1
        return self._outcomes.get(key)

    def parsed(self, path: str) -> Parsed | None:
        """Syntax trees are large, so they are kept only where more than the names will be asked for."""
        return self.source.parsed(path) if self.name in layout().followed else parse(self.source.files.read(path))

    def definition(self, parsed: Parsed, name: str) -> Function | None:
        return _definition(parsed.statements, name.split("."))

    def follower(self, scope: Scope, *, exact: bool = False, annotations: bool = False) -> Statements:
        return Statements(scope, exact=exact, annotations=annotations)

    def _only_this(self, name: str) -> "SourceLibrary | None":
        return self if name == self.name else None

    def _package(self, module: str) -> str:
        return module if self.source.is_package(module) else module.rpartition(".")[0]

    def _read_surface(self, module: str) -> Surface | None:
        code, stub = self.source.file(module), self.source.file(module, ".pyi")
        if code is None and stub is None:
            return {} if self.source.is_package(module) else None
        surface: dict[str, Offer] = {} if code else dict.fromkeys((DYNAMIC, OPAQUE), Offer())
        for path in filter(None, (stub, code)):
            if (offers := self.offered_by(path, module)) is None:
                return None
            surface |= offers if path == code else {name: _of_stub(name, offer) for name, offer in offers.items()}
        if module == "torch":
            surface = dict.fromkeys(torch_names(self.source), Offer()) | surface
        if module == "numpy":
            surface = dict.fromkeys(numpy_names(self.source, surface, self.surface), Offer()) | surface
            surface.pop(STARS, None)
        if module != self.name:
            surface = dict.fromkeys(self._given_by_package.get(module, ()), Offer()) | surface
        if self.name == "diffusers" and DYNAMIC in surface:
            surface = dict.fromkeys(self._placeholders(surface), Offer()) | surface
        return self._of_transformers(module, surface) if self.name == "transformers" else surface

    @cached_property
    def _given_by_package(self) -> dict[str, list[str]]:
        """The names that the library's `__init__` sets in its modules, as in `_utils.DownloadMode = DownloadMode`."""
        given: dict[str, list[str]] = {}
        path = self.source.file(self.name)
        assigned = _SETS_AN_ATTRIBUTE.findall(self.source.files.read(path)) if path else []
        surface = (path and assigned and self.offered_by(path, self.name)) or {}
        for alias, name in assigned:
            for module in surface.get(alias.decode(), Offer()).targets:
                given.setdefault(module, []).append(name.decode())
        return given

    def _placeholders(self, surface: Surface) -> Iterator[str]:
        """Where a backend other than torch is missing, a lazy module serves every name of its dummy module."""
        for name in (name for name in surface if name.startswith("dummy_") and name != "dummy_pt_objects"):
            yield from (each for each in self.surface(f"{self.name}.utils.{name}") or () if "." not in each)

    def _of_transformers(self, module: str, surface: dict[str, Offer]) -> Surface:
        if loader := surface.get(_LOADER):
            surface[_LOADER] = replace(loader, keywords=(*loader.keywords, *self._fallbacks.loader_keywords()))
        if module == self.name:  # it offers all names of the placeholders that stand in for a missing backend
            surface.setdefault("requires_backends", Offer())
        if surface.keys() >= {"define_import_structure", DYNAMIC}:
            # It finds its models' names by searching their files for `__all__`.
            exported = dict(self.exported_below(module))
            surface = exported | {
                name: offer for name, offer in surface.items() if offer.targets or name not in exported
            }
            surface.pop(STARS, None)
        if surface.keys() >= {"_LazyModule", DYNAMIC} and self.source.is_package(module):
            public = surface if module == self.name else self.surface(self.name) or {}
            surface = dict.fromkeys(self._fallbacks.names(surface, public), Offer()) | surface
        return surface

    def offered_by(self, path: str, module: str) -> Surface | None:
        parsed, has_stub = self.parsed(path), bool(self.source.file(module, ".pyi"))
        return parsed and read_surface(parsed, module, self._package(module), has_stub=has_stub)

    def exported_below(self, module: str) -> Iterator[tuple[str, Offer]]:
        folder = f"{module}/models" if module == self.name else module.replace(".", "/")
        for path in self.source.files_below(folder) if self.source.is_package(module) else ():
            if not path.rpartition("/")[2].startswith(("modular_", "convert_")):
                home = path.removesuffix(".py").replace("/", ".")
                for name in self.exported_by(path):
                    yield name, Offer("lazy", (f"{home}.{name}",)) if _NEVER_A_PLACEHOLDER.search(path) else Offer()

    def exported_by(self, path: str) -> list[str]:
        content = self.source.files.read(path)
        listed = _EXPORTED.findall(content, start) if (start := content.rfind(b"\n__all__ = ")) >= 0 else []
        return re.findall(r"\w+", b" ".join(listed).decode(errors="replace"))

    def _scope(self, module: str) -> Scope:
        if module not in self._scopes:
            scope = self._scopes[module] = Scope(self, module, self._package(module), {"__name__": module})
            if (path := self.source.file(module)) and (parsed := self.parsed(path)):
                self.follower(scope, annotations=True).run(parsed.statements)
        return self._scopes[module]

    def _run(self, module: str, name: str, given: tuple[Sequence[Value], Mapping[str, Value]] | None) -> Outcome | None:
        """What a function returns and does, for the given arguments or for any."""
        parsed = self.parsed(path) if (path := self.source.file(module)) else None
        function = self.definition(parsed, name) if parsed else None
        if parsed is None or function is None:
            return None
        scope = Scope(self, module, self._package(module), self._scope(module).variables)
        parameters = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
        # Nothing holds a script to its annotations, and it often passes a subclass with more members.
        trusted = self.hopeful or not self.is_script
        values = {each.arg: _of_annotation(scope, each.annotation if trusted else None) for each in parameters}
        if given:
            values |= _defaults(scope, function) | dict(zip(values, given[0], strict=False)) | dict(given[1])
        if owner := name.rpartition(".")[0]:
            values[SELF_CLASS] = f"{module}.{owner}"
            values |= {"self": Instance(values[SELF_CLASS])} if "self" in values else {}
        scope.variables.update(
            {each.arg: UNKNOWN for each in (function.args.vararg, function.args.kwarg) if each} | values
        )
        scope.steps.clear()
        statements = self.follower(scope, exact=given is not None)
        result = None if statements.run(parsed.body(function)) is not False else statements.returns.pop()[1]
        for guard, value in reversed(statements.returns):
            result = either(guard, value, result)
        return result, tuple(scope.steps)


def _of_stub(name: str, offer: Offer) -> Offer:
    """A stub shows that a name exists, but is no authority on its members or keywords."""
    return offer if name == STARS else Offer()


def _definition(statements: Sequence[ast.stmt], path: list[str]) -> Function | None:
    matches = [each for each in statements if isinstance(each, Function | ast.ClassDef) and each.name == path[0]]
    if matches and isinstance(matches[-1], ast.ClassDef):
        return _definition(matches[-1].body, path[1:]) if path[1:] else None
    return matches[-1] if matches and isinstance(matches[-1], Function) else None


def _defaults(scope: Scope, function: Function) -> dict[str, Value]:
    arguments = function.args
    pairs = [*zip(reversed(arguments.args), reversed(arguments.defaults), strict=False)]
    pairs += [(name, value) for name, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if value]
    return {name.arg: evaluate(scope, value) for name, value in pairs}


def _of_annotation(scope: Scope, annotation: ast.expr | None) -> Value:
    """An object of the first class that it names."""
    match annotation:
        case ast.BinOp():
            return _of_annotation(scope, annotation.left)
        case ast.Subscript() if dotted(annotation).endswith(_CONTAINERS):
            inner = annotation.slice
            return _of_annotation(scope, inner.elts[0] if isinstance(inner, ast.Tuple) else inner)
        case ast.Name() if isinstance(named := evaluate(scope, annotation), Named):
            return Instance(named.path)
    return UNKNOWN
