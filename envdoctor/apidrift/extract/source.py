"""The modules of one library, in a folder or a wheel, parsed no further than is needed."""

import ast
import os
import re
import time
import warnings
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

Function = ast.FunctionDef | ast.AsyncFunctionDef

_TREES_KEPT = 32  # a check reads about 700 files, whose trees together would take 100 MB
# A function as formatters lay it out: the header, then every line that is indented further or empty.
_FUNCTION = re.compile(
    r"^(?P<indent> *)(?:async )?def \w+\((?:.*:|.*\n(?:(?P=indent) .*\n){0,400}?(?P=indent)\).*:)(?: +#.*)?\n"
    r"(?P<body>(?:(?P=indent) .*\n|\n)+)",
    re.MULTILINE,
)


class Files(Protocol):
    """Paths are relative to site-packages, with forward slashes."""

    def names(self, folder: str) -> frozenset[str]:
        """Empty if there is no such folder."""

    def read(self, path: str) -> bytes: ...


class Folder:
    """Installed files. It remembers what was looked at, so that an answer can be kept until that changes."""

    def __init__(self, root: str, seen: set[str], deadline: float) -> None:
        self._root, self._seen, self._deadline = root, seen, deadline
        self._names: dict[str, frozenset[str]] = {}

    def names(self, folder: str) -> frozenset[str]:
        if folder not in self._names:
            self._seen.add(path := f"{self._root}/{folder}")
            try:
                self._names[folder] = frozenset(os.listdir(path))  # noqa: PTH208 - thousands of calls
            except OSError:
                self._names[folder] = frozenset()
        return self._names[folder]

    def read(self, path: str) -> bytes:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        self._seen.add(f"{self._root}/{path}")
        try:
            return Path(self._root, path).read_bytes()
        except OSError:
            return b""


class Parsed(NamedTuple):
    """A module whose functions each hold a number in place of their body. Most bodies are never needed."""

    statements: list[ast.stmt]
    bodies: list[str]
    text: str

    def unparsed_body(self, function: Function) -> str | None:
        match function.body:
            case [ast.Expr(value=ast.Constant(value=int(index)))] if index < len(self.bodies):
                return self.bodies[index]
        return None

    def body(self, function: Function) -> list[ast.stmt]:
        text = self.unparsed_body(function)
        if text is None:
            return function.body
        wrapped = _statements(f"def _():\n{text}")
        return wrapped[0].body if wrapped and isinstance(wrapped[0], ast.FunctionDef) else []


def parse(content: bytes) -> Parsed | None:
    """None for what this Python cannot parse."""
    # Libraries' names are ASCII, and a single emoji would make the whole text take four times the memory.
    text = content.decode("ascii", "ignore").replace("\r\n", "\n") + "\n"
    bodies: list[str] = []

    def set_aside(function: re.Match[str]) -> str:
        body = function["body"]
        if body.count('"""') % 2 or body.count("'''") % 2:  # a string goes on beyond it, or began before it
            return function[0]
        bodies.append(body)
        return f"{function[0][: -len(body)]}{function['indent']} {len(bodies) - 1}\n"

    if (statements := _statements(_FUNCTION.sub(set_aside, text))) is not None:
        return Parsed(statements, bodies, text)
    return None if (statements := _statements(text)) is None else Parsed(statements, [], text)


def _statements(text: str) -> list[ast.stmt] | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of old escapes in other people's strings
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        return None


@lru_cache(256)
def _compiled(files: frozenset[str]) -> set[str]:
    return {each.partition(".")[0] for each in files if each.endswith((".so", ".pyd", ".pyc"))}


class LibrarySource:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.is_package, self.has_module = cache(self._is_package), cache(self._has_module)
        self.parsed = lru_cache(_TREES_KEPT)(self._parsed)

    def _parsed(self, path: str) -> Parsed | None:
        return parse(self.files.read(path))

    def _is_package(self, module: str) -> bool:
        folder, _, name = module.replace(".", "/").rpartition("/")
        inside = self.files.names(f"{folder}/{name}".lstrip("/")) if name in self.files.names(folder) else frozenset()
        # Uninstalling leaves folders with nothing but bytecode, and a module beside a bare folder wins.
        return "__init__.py" in inside or bool(
            inside - {"__pycache__"} and f"{name}.py" not in self.files.names(folder)
        )

    def _has_module(self, module: str) -> bool:
        folder, _, name = module.replace(".", "/").rpartition("/")
        names = self.files.names(folder)
        return f"{name}.py" in names or f"{name}.pyi" in names or self.is_package(module) or name in _compiled(names)

    def file(self, module: str, suffix: str = ".py") -> str | None:
        path = module.replace(".", "/") + ("/__init__" if self.is_package(module) else "") + suffix
        folder, _, name = path.rpartition("/")
        return path if name in self.files.names(folder) else None

    def text(self, module: str) -> str:
        """Empty for a module without source."""
        path = self.file(module)
        return self.files.read(path).decode(errors="replace").replace("\r\n", "\n") if path else ""

    def files_below(self, folder: str) -> Iterator[str]:
        for name in sorted(self.files.names(folder)):
            if name.endswith((".py", ".pyi", ".so")):
                yield f"{folder}/{name}"
            elif "." not in name and name != "__pycache__":
                yield from self.files_below(f"{folder}/{name}")
