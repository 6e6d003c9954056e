"""Notes what a probe's result rests on, so that envdoctor can tell when it no longer holds."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from pathlib import Path


def note_loaded(folder: str) -> None:
    """Leaves this process's list in the folder. Whoever fails to has no pass kept."""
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
        "libraries": list(libraries),
        "path": [*map(str, sys.path), str(getattr(sys.modules.get("site"), "USER_SITE", ""))],
    }
    draft = Path(folder, f"{os.getpid()}.part")
    draft.write_text(json.dumps(loaded))
    draft.replace(draft.with_suffix(".loaded"))
