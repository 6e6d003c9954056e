"""What a user's own script asks of the libraries."""

import ast
import re
from collections.abc import Iterator

from envdoctor.collect.api.library import SourceLibrary
from envdoctor.collect.api.source import Function, Parsed, Source
from envdoctor.knowledge.api.catalogue import recorded_libraries
from envdoctor.knowledge.api.layout import FATAL_TO_A_LOADER, LOADER
from envdoctor.model.api import SCRIPT, Script, Step, top
from envdoctor.model.guards import Guard, all_of

_ANY_LOADER = re.compile(r"transformers\.(?:AutoModel\w*|\w+For[A-Z]\w+)\.from_pretrained")
_FILE = f"{SCRIPT}.py"


class _OneFile:
    def names(self, folder: str) -> frozenset[str]:
        return frozenset(() if folder else [_FILE])

    def read(self, path: str) -> bytes:
        return b""


class _ScriptLibrary(SourceLibrary):
    is_script = True

    def __init__(self, tree: ast.Module, hopeful: bool) -> None:
        super().__init__(SCRIPT, Source(_OneFile()))
        self.hopeful = hopeful
        self._whole = Parsed(tree.body, [], "")

    def parsed(self, path: str) -> Parsed:
        return self._whole


def read_script_needs(name: str, tree: ast.Module) -> Script:
    try:
        sure = tuple(_flattened(_ScriptLibrary(tree, hopeful=False), SCRIPT, True, set()))
        library, done = _ScriptLibrary(tree, hopeful=True), set[str]()
        possible = tuple(step for node in (SCRIPT, *_functions(tree)) for step in _flattened(library, node, True, done))
    except RecursionError:  # generated code
        return Script(name)
    if any(top(step.target) == "unsloth" for step in possible):  # it teaches trl's classes their old keywords again
        sure, possible = (tuple(step for step in steps if step.kind != "keyword") for steps in (sure, possible))
    # Any other module may be a file of the user's.
    known = recorded_libraries()
    return Script(name, *(tuple(step for step in steps if top(step.target) in known) for steps in (sure, possible)))


def _flattened(library: _ScriptLibrary, node: str, guard: Guard, done: set[str]) -> Iterator[Step]:
    if node not in done:
        done.add(node)
        for step in library.steps(node):
            if step.kind == "run":
                yield from _flattened(library, step.target, all_of(guard, step.guard), done)
            elif step.keyword in FATAL_TO_A_LOADER and _ANY_LOADER.fullmatch(step.target):
                yield Step("keyword", LOADER, all_of(guard, step.guard), step.keyword, step.line, seen=True)
            else:
                yield Step(step.kind, step.target, all_of(guard, step.guard), step.keyword, step.line)


def _functions(tree: ast.Module) -> Iterator[str]:
    for statement in tree.body:
        if isinstance(statement, Function):
            yield f"{SCRIPT}:{statement.name}"
        elif isinstance(statement, ast.ClassDef):
            yield from (
                f"{SCRIPT}:{statement.name}.{each.name}" for each in statement.body if isinstance(each, Function)
            )
