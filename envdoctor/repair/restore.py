"""Puts back the packages that `envdoctor fix --apply` changed. Run the copy that lies beside the saved files.

It needs only Python 3.8's standard library, since it must work when the environment does not.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path


def restore(folder: Path) -> None:
    """Whatever part of the change was made, and however often this was begun before."""
    manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
    site = Path(manifest["site"])
    saved, incoming = ([Path(path) for path in manifest[key]] for key in ("saved", "incoming"))
    for path in incoming:
        for stale in (path, *path.parent.glob(f"__pycache__/{path.stem}.*.pyc")):
            if os.path.lexists(stale):
                stale.unlink()
    emptied = {parent for path in incoming for parent in path.parents if site in parent.parents}
    for parent in sorted(emptied, reverse=True):
        if parent.name.endswith(".dist-info"):
            shutil.rmtree(parent, ignore_errors=True)
        for empty in (parent / "__pycache__", parent):
            with contextlib.suppress(OSError):
                empty.rmdir()
    for number, path in enumerate(saved):
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            path.unlink()  # it may be a hard link into the installer's cache
        shutil.copy2(folder / "files" / str(number), path, follow_symlinks=False)


if __name__ == "__main__":
    restore(Path(__file__).parent)
    print("The packages are as they were before envdoctor fix --apply.")
