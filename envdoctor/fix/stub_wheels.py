"""Wheels of metadata alone, which tell the resolver what is installed.

No index need have `torch 2.6.0a0+nv25.1`, a git install or an old release, and nothing is fetched for a stub.
"""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version


def write_stub(folder: Path, name: str, version: Version, requires: Sequence[Requirement | str] = ()) -> Path:
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(
            f"{stem}.dist-info/METADATA", "\n".join(lines + [f"Requires-Dist: {r}" for r in requires]) + "\n"
        )
    return path
