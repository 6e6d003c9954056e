"""What a user's own script asks of the libraries."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from envdoctor.apidrift.extract.library import SourceLibrary
from envdoctor.apidrift.extract.scope import Scope
from envdoctor.apidrift.extract.source import Function, LibrarySource, Parsed
from envdoctor.apidrift.extract.statements import Statements
from envdoctor.apidrift.extract.symbols import dotted
from envdoctor.apidrift.guards import Guard, all_of
from envdoctor.apidrift.model import SCRIPT, Step
from envdoctor.apidrift.usercode.statements import ScriptStatements, Variables
from envdoctor.libraries.layout import FATAL_TO_A_LOADER, LOADER

_ANY_LOADER = re.compile(r"transformers\.(?:AutoModel\w*|\w+For[A-Z]\w+)\.from_pretrained")
_FILE = f"{SCRIPT}.py"
# Decorators that call the function in this process. Another may send it elsewhere, catch its errors, or never call it.
_CALLS_IT = re.compile(
    r"staticmethod|classmethod|(?:functools\.)?(?:lru_)?cache|(?:\w+\.)*(?:record|find_executable_batch_size)"
    r"|torch\.(?:no_grad|inference_mode)|hydra\.main|click\.(?:command|option|argument)|(?:pyrallis|draccus)\.wrap"
)


class _OneFile:
    def names(self, folder: str) -> frozenset[str]:
        return frozenset(() if folder else [_FILE])

    def read(self, path: str) -> bytes:
        return b""


class _ScriptLibrary(SourceLibrary):
    is_script = True

    def __init__(self, tree: ast.Module, variables: Variables, *, hopeful: bool) -> None:
        super().__init__(SCRIPT, LibrarySource(_OneFile()))
        self.hopeful = hopeful
        self._whole, self._variables = Parsed(tree.body, [], ""), variables
        functions = list(_functions(tree))
        self.functions = dict(functions)
        # Of two with one name, which is meant depends on when it is called.
        self.redefined = {node for node, count in Counter(node for node, _ in functions).items() if count > 1}

    def parsed(self, path: str) -> Parsed:
        return self._whole

    def definition(self, parsed: Parsed, name: str) -> Function | None:
        return self.functions.get(f"{SCRIPT}:{name}")

    def follower(self, scope: Scope, *, exact: bool = False, annotations: bool = False) -> Statements:
        return ScriptStatements(scope, self._variables, annotations=annotations)


def sure_steps(tree: ast.Module, variables: Variables) -> list[Step]:
    """What running the script does for certain, in its order. Raises RecursionError."""
    return list(_flattened(_ScriptLibrary(tree, variables, hopeful=False), [SCRIPT]))


def possible_steps(tree: ast.Module, variables: Variables) -> list[Step]:
    """What any line of it may do. Raises RecursionError."""
    library = _ScriptLibrary(tree, variables, hopeful=True)
    return list(_flattened(library, [SCRIPT, *library.functions]))


def _flattened(library: _ScriptLibrary, starts: Iterable[str]) -> Iterator[Step]:
    """The steps of these nodes, with those of each function in the place of its first call."""
    done: set[str] = set()
    calls: list[tuple[Iterator[Step], Guard]] = [((Step("run", node) for node in starts), True)]
    while calls:
        steps, outer = calls[-1]
        if (step := next(steps, None)) is None:
            calls.pop()
        elif step.kind != "run":
            is_fatal = step.keyword in FATAL_TO_A_LOADER and _ANY_LOADER.fullmatch(step.target)
            step = replace(step, target=LOADER, seen=True) if is_fatal else step
            yield replace(step, guard=all_of(outer, step.guard))
        elif step.target not in done and (library.hopeful or _runs_when_called(library, step.target)):
            done.add(step.target)
            calls.append((iter(library.steps(step.target)), all_of(outer, step.guard)))


def _runs_when_called(library: _ScriptLibrary, node: str) -> bool:
    function = library.functions.get(node)
    if function is None:
        return node == SCRIPT
    is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(function))
    if is_generator or isinstance(function, ast.AsyncFunctionDef) or node in library.redefined:
        return False
    return all(_CALLS_IT.fullmatch(dotted(each)) for each in function.decorator_list)


def _functions(tree: ast.Module) -> Iterator[tuple[str, Function]]:
    for statement in tree.body:
        if isinstance(statement, Function):
            yield f"{SCRIPT}:{statement.name}", statement
        elif isinstance(statement, ast.ClassDef):
            methods = (each for each in statement.body if isinstance(each, Function))
            yield from ((f"{SCRIPT}:{statement.name}.{each.name}", each) for each in methods)
