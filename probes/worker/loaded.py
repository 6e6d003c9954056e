"""Records the files and variables that a probe used, so that envdoctor can tell when its cached result is stale."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Iterator

_variables_read: set[str] = set()
_last_listed: dict[str, str] = {}


class _WatchedEnviron(type(os.environ)):  # type: ignore[misc]
    """os.environ, recording the name of each variable that is read."""

    def __iter__(self) -> Iterator[str]:
        for name in super().__iter__():
            _last_listed[name] = name
            yield name

    def __getitem__(self, name: str) -> object:
        # Copying the environment asks for every variable, with the very strings that listing it gave.
        if isinstance(name, str) and _last_listed.get(name) is not name:
            _variables_read.add(name)
        return super().__getitem__(name)


def watch_variables() -> None:
    """Starts recording each environment variable that Python code asks for by name, whether or not it is set."""
    os.environ.__class__ = _WatchedEnviron


def write_loaded_files(folder: str) -> None:
    """Writes what this process has loaded and read to `PID.loaded` in the folder. Raises OSError if it cannot."""
    modules = set()
    for module in list(sys.modules.values()):
        with suppress(AttributeError):
            # A lazy module would answer getattr by importing.
            modules.add(str(object.__getattribute__(module, "__dict__").get("__file__")))
    libraries = set()
    with suppress(OSError):
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        libraries = {line[line.index("/") :] for line in lines if "/" in line and ".so" in line}
    loaded = {
        "modules": [*modules, str(Path(sys.prefix, "pyvenv.cfg"))],
        "libraries": [*libraries, sys.executable],
        "path": [*map(str, sys.path), str(getattr(sys.modules.get("site"), "USER_SITE", ""))],
        "variables": list(_variables_read),
    }
    partial = Path(folder, f"{os.getpid()}.part")
    partial.write_text(json.dumps(loaded))
    partial.replace(partial.with_suffix(".loaded"))
