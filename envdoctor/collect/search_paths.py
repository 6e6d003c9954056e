"""Changes to LD_LIBRARY_PATH and Python's path that end a shadowing, and take away nothing else that is needed."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

# Colab and GKE have the driver, and some clusters Python itself, only on LD_LIBRARY_PATH.
_INDISPENSABLE = re.compile(r"lib(cuda\.so\.1|nvidia-|python\d|amdhip64)")


def safe_library_path(library_path: str, site_folders: Iterable[str], culprits: Collection[str] = ()) -> str | None:
    """A value of LD_LIBRARY_PATH under which torch gets its own libraries, or None if it gets them already.

    A folder that has a library of the same name as torch or NVIDIA's wheels is taken off, as is each of `culprits`.
    If it also holds the driver or libpython it stays, behind the wheels' folders. An empty value means unset.
    """
    own = _wheel_libraries(site_folders)
    own_folders = set(map(os.path.realpath, own.values()))
    unwanted = set(map(os.path.realpath, culprits))
    entries = library_path.split(":") if library_path else []
    first: list[str] = []
    kept: list[str] = []
    served: set[str] = set()  # by a wheel's folder that is on the path already
    for entry in entries:
        folder = os.path.realpath(entry or ".")
        names = _names_in(folder)
        if folder in own_folders:
            served |= names
        clashes = sorted((names & own.keys()) - served)
        if not clashes and folder not in unwanted:
            kept.append(entry)
        elif any(map(_INDISPENSABLE.match, names)):
            first += [own[name] for name in clashes]
            kept.append(entry)
    wanted = [*dict.fromkeys(first), *kept]
    return None if wanted == entries else ":".join(wanted)


def _wheel_libraries(site_folders: Iterable[str]) -> dict[str, str]:
    """The folder of each library that came with torch. One that uses the system's CUDA has none of NVIDIA's."""
    found: dict[str, str] = {}
    for site in site_folders:
        for folder in [Path(site, "torch", "lib"), *sorted(Path(site).glob("nvidia/*/lib"))]:
            for name in _names_in(str(folder)):
                if re.match(r"lib(cu|nv|nccl|torch|c10)[\w-]*\.so", name):
                    found.setdefault(name, str(folder))
    return found


def _names_in(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))  # noqa: PTH208 - only names are wanted
    except (OSError, ValueError):
        return set()
