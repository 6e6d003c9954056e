"""Files that Python finds before the library of the same name."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from envdoctor.installed.integrity.records import size_of
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.required_imports import Reach
from envdoctor.model.environment import TRAINER
from envdoctor.model.installs import Damage, Place

# From 5.0 Trainer takes anything of this name for the library, even a folder of data.
_TAKEN_ON_SIGHT = "datasets"


def places(interpreter: Interpreter) -> dict[str, Place]:
    """The folders that come before the environment's own, whatever it holds."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    given = [os.path.abspath(each) for each in entries if os.path.exists(each)]  # noqa: PTH100, PTH110
    found: dict[str, Place] = {each: "PYTHONPATH" for each in interpreter.path if each in given}
    if interpreter.user_site and interpreter.user_folder:
        found[interpreter.user_folder] = "user site"
    return found


def shadows(
    folders: Mapping[str, Place], modules: Mapping[str, tuple[str, str]], interpreter: Interpreter, reach: Reach
) -> Iterator[Damage]:
    """`modules` has the distribution and the folder of each top-level module."""
    order = [*folders, *interpreter.path]
    taken = set(interpreter.built_in)
    for folder, place in folders.items():
        for name, entry in _importable(folder):
            package, home = modules.get(name, (name, ""))
            # Only PYTHONPATH and the script's folder come before the standard library.
            if name in sys.stdlib_module_names and not home and place != "user site":
                home = interpreter.standard_library
            if name in taken or not home or (home in order and order.index(home) <= order.index(folder)):
                continue
            taken.add(name)
            if _same(f"{folder}/{entry}", f"{home}/{entry}"):
                continue
            shown = entry if place == "script folder" else f"{folder}/{entry}"
            if _is_a_copy(f"{folder}/{entry}", f"{home}/{entry}"):
                yield Damage(package, "hidden-copy", (shown,), place=place)
            elif breaks := _broken(name, package, home, modules, reach):
                yield Damage(package, "local-file", (shown,), place=place, breaks=breaks)


def impostor(folders: Sequence[str], transformers: tuple[int, ...], path: Sequence[str]) -> Iterator[Damage]:
    """A file or folder that is mistaken for a library which is not installed."""
    if transformers >= (5,) and not any(size_of(f"{each}/{_TAKEN_ON_SIGHT}/__init__.py") for each in path):
        for folder in folders:
            for entry in (f"{_TAKEN_ON_SIGHT}/", f"{_TAKEN_ON_SIGHT}.py"):
                if size_of(f"{folder}/{entry}") is not None and not size_of(f"{folder}/{entry}arrow_dataset.py"):
                    yield Damage(_TAKEN_ON_SIGHT, "local-file", (entry,), place="script folder", breaks=(TRAINER,))
                    return


def _broken(
    name: str, package: str, home: str, modules: Mapping[str, tuple[str, str]], reach: Reach
) -> tuple[str, ...]:
    if name in modules:
        return reach.broken_by({name}, package, [name] if name.lower() == package.replace("-", "_") else [])
    exists = any(size_of(f"{home}/{each}") for each in (f"{name}.py", f"{name}/__init__.py"))
    return reach.broken_by({name}) if exists or any(Path(home, "lib-dynload").glob(f"{name}.*")) else ()


def _importable(folder: str) -> Iterator[tuple[str, str]]:
    """Each name and its entry. A folder without __init__.py loses to any installed package."""
    for entry in sorted(_entries(folder)):
        if entry.endswith(".py"):
            yield entry.removesuffix(".py"), entry
        elif entry.isidentifier() and size_of(f"{folder}/{entry}/__init__.py") is not None:
            yield entry, f"{entry}/"


def _entries(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder)) - {"__pycache__"}  # noqa: PTH208 - only names are wanted
    except OSError:
        return set()


def _same(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _is_a_copy(local: str, installed: str) -> bool:
    """Is it some release of the library, as a checkout is, and no namesake?"""
    if local.endswith(".py"):
        ours, theirs = size_of(local) or 0, size_of(installed) or 0
        return theirs > 10_000 and theirs / 2 < ours < theirs * 2 and _lines_shared(local, installed) > 0.5
    shared = (_entries(local) & _entries(installed)) - {"__init__.py"}
    return len(shared) >= max(2, len(_entries(installed)) / 4)


def _lines_shared(first: str, second: str) -> float:
    try:
        ours, theirs = (set(Path(each).read_bytes().splitlines()) for each in (first, second))
    except OSError:
        return 0
    return len(ours & theirs) / len(theirs)
