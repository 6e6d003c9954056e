"""Finds and parses a job's own Python: its scripts, and the project's modules that they import."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from envdoctor.apidrift.extract.symbols import dotted
from envdoctor.apidrift.model import top_module
from envdoctor.apidrift.record.releases import recorded_libraries
from envdoctor.apidrift.usercode.sys_path import SysPathEntry, sys_path_entries
from envdoctor.jobs.script.syntax import parse_python
from envdoctor.libraries.imports import import_table
from envdoctor.libraries.layout import STANDARD_LIBRARY, layout
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.files import read_text

_MAX_CHARACTERS = 1_000_000  # of the job's own modules, which are parsed at every check
_MAX_ROOTS = 20  # each import is looked for in each
_IMPORTS_BY_NAME = ("import_module", "__import__")
# Calls that run code which is written nowhere in the file.
_RUNS_OTHER_CODE = re.compile(
    r"exec|eval|run_path|run_module|(?:.+\.)?(?:exec_module|load_module|hub\.load)|os\.(?:system|popen|exec\w+|spawn\w+)"
)
_STARTS_PROGRAMS = ("subprocess", "runpy")


class UserModule(NamedTuple):
    """One parsed file of the job's own code."""

    file: str
    tree: ast.Module
    nodes: list[ast.AST]

    @property
    def folder(self) -> str:
        return os.path.dirname(self.file) or "."  # noqa: PTH120 - any text will do


class UserCode:
    """A job's scripts and the project's modules that they import, with what those import from outside.

    `roots` are the folders that Python searches before the installed packages. `package` is the package of a script
    that is run with `-m`, which Python imports first.
    """

    def __init__(
        self,
        scripts: Sequence[tuple[str, ast.Module]],
        roots: Sequence[str],
        environment: Environment,
        package: str = "",
    ) -> None:
        self._roots, self._environment = list(roots), environment
        self._last_roots: list[str] = []  # the folders that Python searches after the installed packages
        self._files: dict[str, UserModule | None] = {}
        self._characters_read = 0
        self.scripts = [_user_module(name, tree) for name, tree in scripts]
        self.sources = {name for name, _ in scripts}
        self.modules = list(self.scripts)
        self.names: set[str] = set()  # top-level modules that are the project's own
        self.missing_copies: set[str] = set()  # libraries that are taken from a folder which was not found
        self.imports: set[str] = set()  # the dotted paths that any line imports from outside
        self.complete = True  # every module was read, and none loads code in another way
        if package and self._find_files("", package):
            self._import("", package)
        for module in self.modules:  # the list grows during the loop
            self._follow(module)

    def always_imported(self, paths: Iterable[str]) -> set[str]:
        """Returns the outside paths that these imports load, through the top level of the job's own modules."""
        outside, visited = set[str](), set[str]()
        queue = [("", path) for path in paths]
        while queue:
            folder, path = queue.pop()
            if not (files := self._find_files(folder, path)) or top_module(path) in import_table().frameworks:
                outside.add(path)
            for file in files:
                if file not in visited and (module := self._files.get(file)):
                    visited.add(file)
                    for statement in module.tree.body:
                        queue += _imported_paths(statement, module.folder)
                    classes = (statement for statement in module.tree.body if isinstance(statement, ast.ClassDef))
                    bases = (dotted(base) for definition in classes for base in definition.bases)
                    outside.update(base for base in bases if base.startswith("transformers."))  # it loads them lazily
        return outside

    def _follow(self, module: UserModule) -> None:
        for entry in sys_path_entries(module.nodes, module.file):
            self._add_root(entry)
        for node in module.nodes:
            for folder, path in _imported_paths(node, module.folder):
                self._import(folder, path)
            if isinstance(node, ast.Call):
                self._follow_call(node)

    def _add_root(self, entry: SysPathEntry) -> None:
        if entry.folder and os.path.isdir(entry.folder):  # noqa: PTH112 - never raises
            roots = self._roots if entry.is_first else self._last_roots
            if entry.folder not in roots and len(roots) < _MAX_ROOTS:
                roots.insert(0 if entry.is_first else len(roots), entry.folder)
        elif entry.is_first:  # as with "vendor/peft/src", which may exist where the job runs
            self.missing_copies |= recorded_libraries() & entry.literal_parts
            self.names |= self.missing_copies

    def _follow_call(self, node: ast.Call) -> None:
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
        files = self._find_files(folder, path)
        if files and not folder:
            self.names.add(top_module(path))
        is_framework = top_module(path) in import_table().frameworks  # its checkout is not read as the job's own code
        if not folder and (not files or is_framework):
            self.imports.add(path)
            self.complete &= top_module(path) not in _STARTS_PROGRAMS
            return
        self.complete &= bool(files)
        for file in files:
            if file not in self._files:
                module = self._files[file] = self._read(file)
                if module:
                    self.modules.append(module)
                else:
                    self.complete = False

    def _read(self, file: str) -> UserModule | None:
        if self._characters_read > _MAX_CHARACTERS:
            return None
        try:
            text = read_text(file)
            self._characters_read += len(text)
            return _user_module(file, parse_python(text, file))
        except EnvdoctorError:
            return None

    def _find_files(self, folder: str, path: str) -> list[str]:
        """Returns the job's own files that importing a path runs. `folder` is where a relative import starts."""
        is_installed = layout().distribution_of(top_module(path)) in self._environment.packages
        last_roots = [] if is_installed or top_module(path) in STANDARD_LIBRARY else self._last_roots
        for root in [folder] if folder else [*self._roots, *last_roots]:
            stems = [root] if folder else []
            for part in filter(None, path.split(".")):
                stems.append(f"{stems[-1] if stems else root}/{part}")
            found = [next(filter(os.path.isfile, (f"{stem}/__init__.py", f"{stem}.py")), "") for stem in stems]
            # A folder without __init__.py loses to an installed package.
            if any(found) and (folder or found[0] or not is_installed):
                return [os.path.normpath(file) for file in found if file]
        return []


def _user_module(file: str, tree: ast.Module) -> UserModule:
    return UserModule(file, tree, list(ast.walk(tree)))


def _imported_paths(node: ast.AST, folder: str) -> Iterator[tuple[str, str]]:
    """Yields each path that a statement imports, after the folder that it is relative to, if any."""
    if isinstance(node, ast.Import):
        yield from (("", alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        start = folder + "/.." * (node.level - 1) if node.level else ""
        yield from ((start, f"{node.module}.{alias.name}" if node.module else alias.name) for alias in node.names)
