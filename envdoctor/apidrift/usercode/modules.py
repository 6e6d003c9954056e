"""A job's own Python: its scripts, and the modules beside them that they import."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from envdoctor.apidrift.extract.symbols import dotted
from envdoctor.apidrift.model import top
from envdoctor.apidrift.record.releases import recorded_libraries
from envdoctor.apidrift.usercode.sys_path import Addition, additions
from envdoctor.jobs.script.syntax import parse_python
from envdoctor.libraries.imports import import_table
from envdoctor.libraries.layout import STANDARD_LIBRARY, layout
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.files import read_text

_MOST_CHARACTERS = 1_000_000  # of own modules, which are parsed at every check
_MOST_ROOTS = 20  # each import is looked for in each
_IMPORTS_BY_NAME = ("import_module", "__import__")
# Calls that run code which is written nowhere in the file.
_RUNS_OTHER_CODE = re.compile(
    r"exec|eval|run_path|run_module|(?:.+\.)?(?:exec_module|load_module|hub\.load)|os\.(?:system|popen|exec\w+|spawn\w+)"
)
_STARTS_PROGRAMS = ("subprocess", "runpy")


class Module(NamedTuple):
    file: str
    tree: ast.Module
    nodes: list[ast.AST]

    @property
    def folder(self) -> str:
        return os.path.dirname(self.file) or "."  # noqa: PTH120 - any text will do


class OwnCode:
    """`roots` are the folders that Python searches before the installed packages.

    `package` is that of a script that is run with `-m`, which Python imports first.
    """

    def __init__(
        self,
        scripts: Sequence[tuple[str, ast.Module]],
        roots: Sequence[str],
        environment: Environment,
        package: str = "",
    ) -> None:
        self._roots, self._environment = list(roots), environment
        self._last_roots: list[str] = []  # those that it searches after them
        self._files: dict[str, Module | None] = {}
        self._size = 0
        self.scripts = [_module(name, tree) for name, tree in scripts]
        self.sources = {name for name, _ in scripts}
        self.modules = list(self.scripts)
        self.names: set[str] = set()  # top-level modules that are the project's own
        self.unseen_copies: set[str] = set()  # libraries that are taken from a folder which was not found
        self.imports: set[str] = set()  # the dotted paths that any line imports from outside
        self.complete = True  # were all modules read, and does none load code in another way?
        if package and self._files_of("", package):
            self._import("", package)
        for module in self.modules:  # it grows
            self._follow(module)

    def always_imported(self, paths: Iterable[str]) -> set[str]:
        """These dotted paths, and what the first level of the own modules among them imports in turn."""
        outside, seen = set[str](), set[str]()
        queue = [("", path) for path in paths]
        while queue:
            folder, path = queue.pop()
            if not (files := self._files_of(folder, path)) or top(path) in import_table().frameworks:
                outside.add(path)
            for file in files:
                if file not in seen and (module := self._files.get(file)):
                    seen.add(file)
                    queue += [each for statement in module.tree.body for each in _imported(statement, module.folder)]
                    classes = (each for each in module.tree.body if isinstance(each, ast.ClassDef))
                    bases = (dotted(base) for each in classes for base in each.bases)
                    outside.update(base for base in bases if base.startswith("transformers."))  # it loads them lazily
        return outside

    def _follow(self, module: Module) -> None:
        for addition in additions(module.nodes, module.file):
            self._add_root(addition)
        for node in module.nodes:
            for folder, path in _imported(node, module.folder):
                self._import(folder, path)
            if isinstance(node, ast.Call):
                self._call(node)

    def _add_root(self, addition: Addition) -> None:
        if addition.folder and os.path.isdir(addition.folder):  # noqa: PTH112 - never raises
            roots = self._roots if addition.is_first else self._last_roots
            if addition.folder not in roots and len(roots) < _MOST_ROOTS:
                roots.insert(0 if addition.is_first else len(roots), addition.folder)
        elif addition.is_first:  # as with "vendor/peft/src", which may exist where the job runs
            self.unseen_copies |= recorded_libraries() & addition.written
            self.names |= self.unseen_copies

    def _call(self, node: ast.Call) -> None:
        callee = dotted(node.func)
        if callee.rpartition(".")[2] in _IMPORTS_BY_NAME:
            match node.args:
                case [ast.Constant(value=str(path)), *_] if not path.startswith("."):
                    self._import("", path)
                case _:
                    self.complete = False
        elif _RUNS_OTHER_CODE.fullmatch(callee):
            self.complete = False

    def _import(self, folder: str, path: str) -> None:
        files = self._files_of(folder, path)
        if files and not folder:
            self.names.add(top(path))
        if not folder and (not files or top(path) in import_table().frameworks):  # a framework's checkout is not read
            self.imports.add(path)
            self.complete &= top(path) not in _STARTS_PROGRAMS
            return
        self.complete &= bool(files)
        for file in files:
            if file not in self._files:
                module = self._files[file] = self._read(file)
                if module:
                    self.modules.append(module)
                else:
                    self.complete = False

    def _read(self, file: str) -> Module | None:
        if self._size > _MOST_CHARACTERS:
            return None
        try:
            text = read_text(file)
            self._size += len(text)
            return _module(file, parse_python(text, file))
        except EnvdoctorError:
            return None

    def _files_of(self, folder: str, path: str) -> list[str]:
        """The own files that importing a path runs. `folder` is where a relative import starts."""
        is_installed = layout().distribution_of(top(path)) in self._environment.packages
        last_roots = [] if is_installed or top(path) in STANDARD_LIBRARY else self._last_roots
        for root in [folder] if folder else [*self._roots, *last_roots]:
            stems = [root] if folder else []
            for part in filter(None, path.split(".")):
                stems.append(f"{stems[-1] if stems else root}/{part}")
            found = [next(filter(os.path.isfile, (f"{stem}/__init__.py", f"{stem}.py")), "") for stem in stems]
            # A folder without __init__.py loses to an installed package.
            if any(found) and (folder or found[0] or not is_installed):
                return [os.path.normpath(file) for file in found if file]
        return []


def _module(file: str, tree: ast.Module) -> Module:
    return Module(file, tree, list(ast.walk(tree)))


def _imported(node: ast.AST, folder: str) -> Iterator[tuple[str, str]]:
    """The dotted paths that a statement imports, each after the folder that it is relative to, if any."""
    if isinstance(node, ast.Import):
        yield from (("", each.name) for each in node.names)
    elif isinstance(node, ast.ImportFrom):
        start = folder + "/.." * (node.level - 1) if node.level else ""
        yield from ((start, f"{node.module}.{each.name}" if node.module else each.name) for each in node.names)
