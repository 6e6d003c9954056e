"""Reads a distribution's RECORD, the list of files that its installer wrote, and looks those files up on disk."""

import csv
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from envdoctor.installed.required_imports import RequiredImports

_CODE_SUFFIXES = (".py", ".so", ".pyd")
# Container images are slimmed by deleting these.
_DISPENSABLE_FOLDERS = frozenset({"tests", "test", "benchmarks", "examples", "docs", "include", "__pycache__", ".."})


class PackageFiles(NamedTuple):
    """The modules and shared libraries that a distribution's RECORD lists."""

    name: str
    folder: str  # such as site-packages
    sizes: dict[str, int | None]  # the recorded size of each file, by its path below `folder`
    from_conda: bool = False

    @property
    def binaries(self) -> list[str]:
        return [path for path in self.sizes if is_binary(path)]

    @property
    def top_level(self) -> set[str]:
        """Its top-level modules and regular packages. A namespace package belongs to no distribution."""
        return {module_name(path) for path in self.sizes if path.partition("/")[2] in ("", "__init__.py")}

    def libraries_needing(self, files: Iterable[str], imports: RequiredImports) -> tuple[str, ...]:
        """Returns the libraries that cannot be imported without these files of the package."""
        modules = self.top_level
        named_like_package = [module for module in modules if module.lower() == self.name.replace("-", "_")]
        entries = named_like_package or sorted(module for module in modules if not module.startswith("_"))
        return imports.libraries_needing({module_name(path) for path in files}, self.name, entries)


def recorded_code(info: str) -> dict[str, int | None]:
    """Returns the sizes of the modules and libraries in a dist-info folder's RECORD. A corrupt line is left out."""
    sizes: dict[str, int | None] = {}
    with suppress(OSError, csv.Error, ValueError):
        lines = Path(info, "RECORD").read_text(encoding="utf-8-sig", errors="replace").splitlines()
        for row in csv.reader(line for line in lines if ".py," in line or ".so" in line or ".pyd," in line):
            path = row[0].replace("\\", "/")
            is_code = len(row) == 3 and (path.endswith(_CODE_SUFFIXES) or is_binary(path))
            if is_code and path.isprintable() and path[0] != "/" and _DISPENSABLE_FOLDERS.isdisjoint(path.split("/")):
                sizes[path] = int(row[2]) if row[2].isdecimal() else None
    return sizes


def is_binary(path: str) -> bool:
    return path.endswith(".so") or (".so." in path and path[-1].isdigit())


def module_name(path: str) -> str:
    """Returns the module that a file provides: `a/b/__init__.py` and `a/b.abi3.so` both give `a.b`."""
    folder, slash, name = path.rpartition("/")
    return (folder + slash + name.partition(".")[0]).removesuffix("/__init__").replace("/", ".")


def file_size(path: str) -> int | None:
    """Returns None if the file cannot be found."""
    try:
        return os.stat(path).st_size  # noqa: PTH116 - thousands of calls, and Path is slow
    except (OSError, ValueError):
        return None


def folder_entries(folder: str) -> set[str]:
    """Returns the names in a folder, apart from `__pycache__`. A folder that cannot be read is empty."""
    try:
        return set(os.listdir(folder)) - {"__pycache__"}  # noqa: PTH208 - only names are wanted
    except (OSError, ValueError):
        return set()
