"""Works out new values for search paths such as LD_LIBRARY_PATH, which end a shadowing and lose nothing needed."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from envdoctor.installed.integrity.shadows import external_folders
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.records import folder_entries
from envdoctor.model.environment import Environment
from envdoctor.model.installs import cuda_wheel_of

# Colab and GKE have the driver, and some clusters Python itself, only on LD_LIBRARY_PATH.
_INDISPENSABLE = re.compile(r"lib(cuda\.so\.1|nvidia-|python\d|amdhip64)")


def safe_variable_values(environment: Environment, interpreter: Interpreter) -> dict[str, str]:
    """Returns the value that a fix may give each variable on this machine.

    An empty value means unset. A variable is left out if no change to it is safe.
    """
    values = _linker_values(environment, interpreter) | _python_path_values(environment, interpreter)
    # A fix that keeps only the first GPU means the first of those that the scheduler gave the job.
    if first_gpu := os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip():
        values["CUDA_VISIBLE_DEVICES"] = first_gpu
    return values


def _linker_values(environment: Environment, interpreter: Interpreter) -> dict[str, str]:
    """Returns LD_LIBRARY_PATH and LD_PRELOAD without the entries that cause faults, where that changes them."""
    bad_folders, bad_preloads = [], []
    for fault in environment.binary_faults or ():
        if fault.found and fault.place == "LD_LIBRARY_PATH":
            bad_folders.append(fault.found if fault.kind == "cuda-shadowed" else str(Path(fault.found).parent))
        elif fault.found and fault.place == "LD_PRELOAD":
            bad_preloads.append(fault.found)

    values = {}
    library_path = safe_library_path(os.environ.get("LD_LIBRARY_PATH", ""), interpreter.path, bad_folders)
    if library_path is not None:
        values["LD_LIBRARY_PATH"] = library_path
    preloads = re.findall(r"[^:\s]+", os.environ.get("LD_PRELOAD", ""))
    harmless = [entry for entry in preloads if not _is_bad_preload(entry, bad_preloads)]
    if harmless != preloads:
        values["LD_PRELOAD"] = ":".join(harmless)
    return values


def _python_path_values(environment: Environment, interpreter: Interpreter) -> dict[str, str]:
    """Returns the variables that take a folder off Python's path, if the environment has all its modules too."""
    external = external_folders(interpreter)
    internal = [folder for folder in interpreter.path if folder not in external]
    values = {}
    if interpreter.user_folder and _is_redundant(interpreter.user_folder, internal):
        values["PYTHONNOUSERSITE"] = "1"

    copies = [damage.paths[0] for damage in environment.damage if damage.kind == "hidden-copy" and damage.paths]
    with_copies = {folder for folder in external for path in copies if folder in (path, str(Path(path).parent))}
    removable = {
        folder for folder in with_copies if external[folder] == "PYTHONPATH" and _is_redundant(folder, internal)
    }
    if removable:
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        remaining = [entry for entry in entries if os.path.abspath(entry) not in removable]  # noqa: PTH100 - as Python does
        values["PYTHONPATH"] = os.pathsep.join(remaining)
    return values


def safe_library_path(library_path: str, site_folders: Iterable[str], bad_folders: Collection[str] = ()) -> str | None:
    """Returns a value of LD_LIBRARY_PATH under which torch gets its own libraries, or None if it gets them already.

    A folder is taken off if it is among `bad_folders`, or has a library of the same name as torch or NVIDIA's wheels.
    If it also holds the driver or libpython it stays, behind the wheels' folders. An empty value means unset.
    """
    wheel_libraries = _wheel_libraries(site_folders)
    wheel_folders = set(map(os.path.realpath, wheel_libraries.values()))
    unwanted = set(map(os.path.realpath, bad_folders))
    entries = library_path.split(":") if library_path else []
    prepended: list[str] = []
    remaining: list[str] = []
    found_in_wheels: set[str] = set()  # libraries in a wheel's folder that is earlier on the path
    for entry in entries:
        folder = os.path.realpath(entry or ".")
        names = folder_entries(folder)
        if folder in wheel_folders:
            found_in_wheels |= names
        shadowed = sorted((names & wheel_libraries.keys()) - found_in_wheels)
        if not shadowed and folder not in unwanted:
            remaining.append(entry)
        elif any(map(_INDISPENSABLE.match, names)):
            prepended += [wheel_libraries[name] for name in shadowed]
            remaining.append(entry)
    new_entries = [*dict.fromkeys(prepended), *remaining]
    return None if new_entries == entries else ":".join(new_entries)


def _wheel_libraries(site_folders: Iterable[str]) -> dict[str, str]:
    """Returns the folder of each library that came with torch. A torch for the system's CUDA has none of NVIDIA's."""
    found: dict[str, str] = {}
    for site in site_folders:
        for folder in [Path(site, "torch", "lib"), *sorted(Path(site).glob("nvidia/*/lib"))]:
            for name in folder_entries(str(folder)):
                if re.match(r"lib(cu|nv|nccl|torch|c10)[\w-]*\.so", name):
                    found.setdefault(name, str(folder))
    return found


def _is_bad_preload(entry: str, bad_paths: Collection[str]) -> bool:
    """Whether an entry of LD_PRELOAD is one of these paths, or a library of NVIDIA's in one of them."""
    path = Path(os.path.normpath(entry))
    return str(path) in bad_paths or (str(path.parent) in bad_paths and cuda_wheel_of(path.name) is not None)


def _is_redundant(folder: str, others: Iterable[str]) -> bool:
    """Whether every module in a folder can be found in the others too."""
    elsewhere = {name for other in others for name in _modules_in(other)}
    return _modules_in(folder) <= elsewhere


def _modules_in(folder: str) -> set[str]:
    def is_module(entry: str) -> bool:
        return entry.endswith((".py", ".so", ".pyd", ".pth")) or (entry.isidentifier() and Path(folder, entry).is_dir())

    return {entry.partition(".")[0] for entry in folder_entries(folder) if is_module(entry)} - {"bin"}
