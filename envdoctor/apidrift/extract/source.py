"""Finds and parses the modules of a library, in a folder or a wheel. A function's body is parsed only if needed."""

import ast
import os
import re
import time
import warnings
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef

_CACHED_TREES = 32  # a check reads about 700 files, whose trees together would take 100 MB
# A function as formatters lay it out: the header, then every line that is indented further or empty.
_FUNCTION = re.compile(
    r"^(?P<indent> *)(?:async )?def \w+\((?:.*:|.*\n(?:(?P=indent) .*\n){0,400}?(?P=indent)\).*:)(?: +#.*)?\n"
    r"(?P<body>(?:(?P=indent) .*\n|\n)+)",
    re.MULTILINE,
)


class FileTree(Protocol):
    """The files of a site-packages folder or a wheel. Paths are relative to it, with forward slashes."""

    def names(self, folder: str) -> frozenset[str]:
        """Returns the entries of a folder, or none if there is no such folder."""

    def read(self, path: str) -> bytes: ...


class InstalledFiles:
    """A `FileTree` on disk. It adds each path that it reads to a set, by which cached results are invalidated."""

    def __init__(self, root: str, paths_read: set[str], deadline: float) -> None:
        self._root, self._paths_read, self._deadline = root, paths_read, deadline
        self._names: dict[str, frozenset[str]] = {}

    def names(self, folder: str) -> frozenset[str]:
        if folder not in self._names:
            self._paths_read.add(path := f"{self._root}/{folder}")
            try:
                self._names[folder] = frozenset(os.listdir(path))  # noqa: PTH208 - thousands of calls
            except OSError:
                self._names[folder] = frozenset()
        return self._names[folder]

    def read(self, path: str) -> bytes:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        self._paths_read.add(f"{self._root}/{path}")
        try:
            return Path(self._root, path).read_bytes()
        except OSError:
            return b""


class ParsedModule(NamedTuple):
    """A module whose functions hold an index into `bodies` in place of their body. Most bodies are never needed."""

    statements: list[ast.stmt]
    bodies: list[str]
    text: str

    def unparsed_body(self, function: FunctionNode) -> str | None:
        """Returns the text of a function's body, or None if it was parsed with the module."""
        match function.body:
            case [ast.Expr(value=ast.Constant(value=int(index)))] if index < len(self.bodies):
                return self.bodies[index]
        return None

    def body(self, function: FunctionNode) -> list[ast.stmt]:
        text = self.unparsed_body(function)
        if text is None:
            return function.body
        wrapped = _parse_statements(f"def _():\n{text}")
        return wrapped[0].body if wrapped and isinstance(wrapped[0], ast.FunctionDef) else []


def source_text(content: bytes) -> str:
    """Returns the ASCII characters of a library's source file, with `\\n` line ends.

    Libraries' names are ASCII, and a single emoji would make the whole text take four times the memory.
    """
    return content.decode("ascii", "ignore").replace("\r\n", "\n")


def parse(content: bytes) -> ParsedModule | None:
    """Parses a module apart from the bodies of its functions. Returns None if this Python cannot parse it."""
    text = source_text(content) + "\n"
    bodies: list[str] = []

    def cut_body(function: re.Match[str]) -> str:
        body = function["body"]
        if body.count('"""') % 2 or body.count("'''") % 2:  # a string goes on beyond it, or began before it
            return function[0]
        bodies.append(body)
        return f"{function[0][: -len(body)]}{function['indent']} {len(bodies) - 1}\n"

    if (statements := _parse_statements(_FUNCTION.sub(cut_body, text))) is not None:
        return ParsedModule(statements, bodies, text)
    return None if (statements := _parse_statements(text)) is None else ParsedModule(statements, [], text)


def _parse_statements(text: str) -> list[ast.stmt] | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # libraries have invalid escapes in their strings
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        return None


@lru_cache(256)
def _compiled_modules(files: frozenset[str]) -> set[str]:
    return {file.partition(".")[0] for file in files if file.endswith((".so", ".pyd", ".pyc"))}


class LibrarySource:
    """The modules in a `FileTree`, by their dotted names."""

    def __init__(self, files: FileTree) -> None:
        self.files = files
        self.is_package, self.has_module = cache(self._is_package), cache(self._has_module)
        self.parsed = lru_cache(_CACHED_TREES)(self._parse_file)

    def _parse_file(self, path: str) -> ParsedModule | None:
        return parse(self.files.read(path))

    def _is_package(self, module: str) -> bool:
        folder, _, name = module.replace(".", "/").rpartition("/")
        inside = self.files.names(f"{folder}/{name}".lstrip("/")) if name in self.files.names(folder) else frozenset()
        # Uninstalling leaves folders with nothing but bytecode, and a module beside a bare folder wins.
        is_namespace = bool(inside - {"__pycache__"}) and f"{name}.py" not in self.files.names(folder)
        return "__init__.py" in inside or is_namespace

    def _has_module(self, module: str) -> bool:
        folder, _, name = module.replace(".", "/").rpartition("/")
        names = self.files.names(folder)
        return (
            f"{name}.py" in names
            or f"{name}.pyi" in names
            or self.is_package(module)
            or name in _compiled_modules(names)
        )

    def file(self, module: str, suffix: str = ".py") -> str | None:
        """Returns the path of a module's source or stub, or None if it has no such file."""
        path = module.replace(".", "/") + ("/__init__" if self.is_package(module) else "") + suffix
        folder, _, name = path.rpartition("/")
        return path if name in self.files.names(folder) else None

    def text(self, module: str) -> str:
        """Returns the source of a module, which is empty if it has none."""
        path = self.file(module)
        return source_text(self.files.read(path)) if path else ""

    def files_below(self, folder: str) -> Iterator[str]:
        """Yields the paths of the modules in a folder and its subfolders."""
        for name in sorted(self.files.names(folder)):
            if name.endswith((".py", ".pyi", ".so")):
                yield f"{folder}/{name}"
            elif "." not in name and name != "__pycache__":
                yield from self.files_below(f"{folder}/{name}")
