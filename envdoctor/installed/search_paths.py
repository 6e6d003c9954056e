"""Changes to LD_LIBRARY_PATH and Python's path that end a shadowing, and take away nothing else that is needed."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from envdoctor.installed.integrity.shadows import places
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.model.environment import Environment
from envdoctor.model.installs import cuda_wheel_of

# Colab and GKE have the driver, and some clusters Python itself, only on LD_LIBRARY_PATH.
_INDISPENSABLE = re.compile(r"lib(cuda\.so\.1|nvidia-|python\d|amdhip64)")


def safe_values(environment: Environment, interpreter: Interpreter) -> dict[str, str]:
    """The value that a fix may give each variable here. An empty one means unset; with none, no change is safe."""
    values: dict[str, str] = {}
    found = [(each.place, each.kind, each.found) for each in environment.binary_faults or () if each.found]
    folders = [
        path if kind == "cuda-shadowed" else str(Path(path).parent)
        for place, kind, path in found
        if place == "LD_LIBRARY_PATH"
    ]
    library_path = safe_library_path(os.environ.get("LD_LIBRARY_PATH", ""), interpreter.path, folders)
    if library_path is not None:
        values["LD_LIBRARY_PATH"] = library_path
    if preloads := [path for place, _, path in found if place == "LD_PRELOAD"]:
        kept = _without_preloads(os.environ.get("LD_PRELOAD", ""), preloads)
        if kept != _without_preloads(os.environ.get("LD_PRELOAD", ""), ()):
            values["LD_PRELOAD"] = kept

    outside = places(interpreter)
    inside = [folder for folder in interpreter.path if folder not in outside]
    if interpreter.user_folder and _is_redundant(interpreter.user_folder, inside):
        values["PYTHONNOUSERSITE"] = "1"
    copies = [each.paths[0] for each in environment.damage if each.kind == "hidden-copy" and each.paths]
    hiding = {folder for folder in outside for path in copies if folder in (path, str(Path(path).parent))}
    if spare := {each for each in hiding if outside[each] == "PYTHONPATH" and _is_redundant(each, inside)}:
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        kept_entries = [each for each in entries if os.path.abspath(each) not in spare]  # noqa: PTH100 - as Python does
        values["PYTHONPATH"] = os.pathsep.join(kept_entries)

    # "The first GPU" is the first of those that the scheduler gave the job.
    if first := os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip():
        values["CUDA_VISIBLE_DEVICES"] = first
    return values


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


def _without_preloads(preload: str, culprits: Collection[str]) -> str:
    """A culprit is a library, or the folder from which NVIDIA's were loaded."""

    def is_culprit(entry: str) -> bool:
        path = Path(os.path.normpath(entry))
        return str(path) in culprits or (str(path.parent) in culprits and cuda_wheel_of(path.name) is not None)

    return ":".join(entry for entry in re.findall(r"[^:\s]+", preload) if not is_culprit(entry))


def _is_redundant(folder: str, others: Iterable[str]) -> bool:
    """Can all that Python finds in a folder be found in the others too?"""
    elsewhere = {name for other in others for name in _modules_in(other)}
    return _modules_in(folder) <= elsewhere


def _modules_in(folder: str) -> set[str]:
    def is_module(entry: str) -> bool:
        return entry.endswith((".py", ".so", ".pyd", ".pth")) or (entry.isidentifier() and Path(folder, entry).is_dir())

    return {entry.partition(".")[0] for entry in _names_in(folder) if is_module(entry)} - {"__pycache__", "bin"}
