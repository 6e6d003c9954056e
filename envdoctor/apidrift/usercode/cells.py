"""Where a notebook has done its training. The cells after that need not be run."""

import ast
from bisect import bisect
from collections import defaultdict

from envdoctor.apidrift.extract.source import Function
from envdoctor.apidrift.extract.symbols import dotted
from envdoctor.frameworks import FRAMEWORKS

Cells = tuple[tuple[int, int], ...]  # the number and the first line of each

_TRAINS = (
    *("backward", "fit", "notebook_launcher"),
    *(name for framework in FRAMEWORKS if framework.script_api for name in framework.script_api.training_functions),
)


def place_in(cells: Cells, line: int) -> tuple[int, int]:
    """The number of the cell that holds a line of the joined source, and the line's number within it."""
    number, first = cells[max(bisect(cells, line, key=lambda cell: cell[1]) - 1, 0)]
    return number, line - first + 1


def until_trained(tree: ast.Module, cells: Cells) -> ast.Module | None:
    """The cells up to the first that trains, or None if none does."""
    trainers = {
        dotted(target)
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and dotted(node.value).endswith("Trainer")
        for target in node.targets
    }
    training = _training_functions(tree, trainers)
    for statement in tree.body:
        is_definition = isinstance(statement, Function | ast.ClassDef)
        if not is_definition and not training.isdisjoint(_called(statement, trainers)):
            last = place_in(cells, statement.lineno)[0]
            return ast.Module([each for each in tree.body if place_in(cells, each.lineno)[0] <= last], [])
    return None


def _called(code: ast.AST, trainers: set[str]) -> set[str]:
    """The last names of what it calls. A model's `train()` only sets its mode, so a trainer's counts as `fit`."""
    names = set()
    for node in ast.walk(code):
        match node:
            case ast.Call(func=ast.Attribute(attr="train", value=owner)):
                if dotted(owner) in trainers or "trainer" in dotted(owner).lower():
                    names.add("fit")
            case ast.Call(func=ast.Attribute(attr="fit", value=owner)) if "trainer" not in dotted(owner).lower():
                pass  # scikit-learn's, as of a label encoder
            case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
                names.add(name)
    return names


def _training_functions(tree: ast.Module, trainers: set[str]) -> set[str]:
    callers = defaultdict(list)
    for statement in tree.body:
        for function in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
            for name in _called(function, trainers) if isinstance(function, Function) else ():
                callers[name].append(getattr(function, "name", ""))
    training, queue = set(), list(_TRAINS)
    while queue:
        if (name := queue.pop()) not in training:
            training.add(name)
            queue += callers[name]
    return training
