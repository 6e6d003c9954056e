"""Reads the uses that a user's script makes of the libraries, with the interpreter that reads the libraries."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from envdoctor.apidrift.extract.library import SourceLibrary
from envdoctor.apidrift.extract.scope import EvalScope
from envdoctor.apidrift.extract.source import FunctionNode, LibrarySource, ParsedModule
from envdoctor.apidrift.extract.statements import StatementInterpreter
from envdoctor.apidrift.extract.symbols import dotted
from envdoctor.apidrift.guards import Guard, all_of
from envdoctor.apidrift.model import SCRIPT, ApiUse
from envdoctor.apidrift.usercode.statements import ScriptInterpreter, ScriptVariables
from envdoctor.libraries.layout import FATAL_FROM_PRETRAINED_KEYWORDS, FROM_PRETRAINED

_ANY_LOADER = re.compile(r"transformers\.(?:AutoModel\w*|\w+For[A-Z]\w+)\.from_pretrained")
_FILE = f"{SCRIPT}.py"
# Decorators that call the function in this process. Another may send it elsewhere, catch its errors, or never call it.
_TRANSPARENT_DECORATORS = re.compile(
    r"staticmethod|classmethod|(?:functools\.)?(?:lru_)?cache|(?:\w+\.)*(?:record|find_executable_batch_size)"
    r"|torch\.(?:no_grad|inference_mode)|hydra\.main|click\.(?:command|option|argument)|(?:pyrallis|draccus)\.wrap"
)


class _ScriptFileTree:
    """A `FileTree` that lists the script alone. Its content is parsed already."""

    def names(self, folder: str) -> frozenset[str]:
        return frozenset(() if folder else [_FILE])

    def read(self, path: str) -> bytes:
        return b""


class _ScriptLibrary(SourceLibrary):
    """A script as a library with one module."""

    is_script = True

    def __init__(self, tree: ast.Module, variables: ScriptVariables, *, include_conditional: bool) -> None:
        super().__init__(SCRIPT, LibrarySource(_ScriptFileTree()))
        self.include_conditional = include_conditional
        self._parsed, self._variables = ParsedModule(tree.body, [], ""), variables
        functions = list(_functions(tree))
        self.functions = dict(functions)
        # If two functions share a name, which one is meant depends on when it is called.
        self.redefined = {node for node, count in Counter(node for node, _ in functions).items() if count > 1}

    def parsed(self, path: str) -> ParsedModule:
        return self._parsed

    def definition(self, parsed: ParsedModule, name: str) -> FunctionNode | None:
        return self.functions.get(f"{SCRIPT}:{name}")

    def interpreter(self, scope: EvalScope, *, exact: bool = False, annotations: bool = False) -> StatementInterpreter:
        return ScriptInterpreter(scope, self._variables, annotations=annotations)


def certain_uses(tree: ast.Module, variables: ScriptVariables) -> list[ApiUse]:
    """Returns the uses that running the script is certain to make, in order. Raises RecursionError."""
    return list(_inlined_uses(_ScriptLibrary(tree, variables, include_conditional=False), [SCRIPT]))


def possible_uses(tree: ast.Module, variables: ScriptVariables) -> list[ApiUse]:
    """Returns the uses that any line of the script may make. Raises RecursionError."""
    library = _ScriptLibrary(tree, variables, include_conditional=True)
    return list(_inlined_uses(library, [SCRIPT, *library.functions]))


def _inlined_uses(library: _ScriptLibrary, starts: Iterable[str]) -> Iterator[ApiUse]:
    """Yields the uses of these nodes, with those of each function in the place of its first call."""
    visited: set[str] = set()
    calls: list[tuple[Iterator[ApiUse], Guard]] = [((ApiUse("run", node) for node in starts), True)]
    while calls:
        uses, outer = calls[-1]
        if (use := next(uses, None)) is None:
            calls.pop()
        elif use.kind != "run":
            is_fatal = use.keyword in FATAL_FROM_PRETRAINED_KEYWORDS and _ANY_LOADER.fullmatch(use.target)
            if is_fatal:
                use = replace(use, target=FROM_PRETRAINED, ignore_kwargs=True)
            yield replace(use, guard=all_of(outer, use.guard))
        elif use.target not in visited and (library.include_conditional or _runs_when_called(library, use.target)):
            visited.add(use.target)
            calls.append((iter(library.uses(use.target)), all_of(outer, use.guard)))


def _runs_when_called(library: _ScriptLibrary, node: str) -> bool:
    """Whether calling a function is certain to run its body, at once and in this process."""
    function = library.functions.get(node)
    if function is None:
        return node == SCRIPT
    is_generator = any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in ast.walk(function))
    if is_generator or isinstance(function, ast.AsyncFunctionDef) or node in library.redefined:
        return False
    return all(_TRANSPARENT_DECORATORS.fullmatch(dotted(decorator)) for decorator in function.decorator_list)


def _functions(tree: ast.Module) -> Iterator[tuple[str, FunctionNode]]:
    """Yields the script's top-level functions and methods, each with its node."""
    for statement in tree.body:
        if isinstance(statement, FunctionNode):
            yield f"{SCRIPT}:{statement.name}", statement
        elif isinstance(statement, ast.ClassDef):
            methods = (member for member in statement.body if isinstance(member, FunctionNode))
            yield from ((f"{SCRIPT}:{statement.name}.{method.name}", method) for method in methods)
