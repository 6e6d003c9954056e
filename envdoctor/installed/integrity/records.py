"""The files that an installer says it put down."""

import csv
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from envdoctor.installed.required_imports import Reach

SHOWN = 3  # of a list of files or symbols
_CODE = (".py", ".so", ".pyd")
# Images are slimmed by deleting these.
_DISPENSABLE = frozenset({"tests", "test", "benchmarks", "examples", "docs", "include", "__pycache__", ".."})


class Contents(NamedTuple):
    name: str
    folder: str
    files: dict[str, int | None]
    by_conda: bool = False

    @property
    def binaries(self) -> list[str]:
        return [path for path in self.files if is_binary(path)]

    @property
    def top_level(self) -> set[str]:
        """Its regular packages and modules. A namespace package belongs to nobody."""
        return {module_of(path) for path in self.files if path.partition("/")[2] in ("", "__init__.py")}

    def broken_by(self, files: Iterable[str], reach: Reach) -> tuple[str, ...]:
        """The libraries that cannot be imported without these files."""
        tops = self.top_level
        main = [top for top in tops if top.lower() == self.name.replace("-", "_")]
        own = main or sorted(top for top in tops if not top.startswith("_"))
        return reach.broken_by({module_of(path) for path in files}, self.name, own)


def recorded_code(info: str) -> dict[str, int | None]:
    """The modules and libraries in a distribution's RECORD, with their sizes. A corrupt line is left out."""
    files: dict[str, int | None] = {}
    with suppress(OSError, csv.Error, ValueError):
        lines = Path(info, "RECORD").read_text(encoding="utf-8-sig", errors="replace").splitlines()
        for row in csv.reader(line for line in lines if ".py," in line or ".so" in line or ".pyd," in line):
            path = row[0].replace("\\", "/")
            is_code = len(row) == 3 and (path.endswith(_CODE) or is_binary(path))
            if is_code and path.isprintable() and path[0] != "/" and _DISPENSABLE.isdisjoint(path.split("/")):
                files[path] = int(row[2]) if row[2].isdecimal() else None
    return files


def is_binary(path: str) -> bool:
    return path.endswith(".so") or (".so." in path and path[-1].isdigit())


def module_of(path: str) -> str:
    """`a/b/__init__.py` and `a/b.abi3.so` are both `a.b`."""
    folder, slash, name = path.rpartition("/")
    return (folder + slash + name.partition(".")[0]).removesuffix("/__init__").replace("/", ".")


def size_of(path: str) -> int | None:
    try:
        return os.stat(path).st_size  # noqa: PTH116 - thousands of calls, and Path is slow
    except (OSError, ValueError):
        return None
