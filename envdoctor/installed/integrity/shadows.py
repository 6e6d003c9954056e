"""Finds files that Python imports in place of an installed library of the same name."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from envdoctor.installed.installation import Installation, ModuleOwner
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.records import file_size, folder_entries
from envdoctor.installed.required_imports import RequiredImports
from envdoctor.model.environment import TRAINER
from envdoctor.model.installs import Damage, SearchLocation
from envdoctor.model.versions import numbers
from envdoctor.runtime.cache import Cache


def external_folders(interpreter: Interpreter) -> dict[str, SearchLocation]:
    """Returns the folders on Python's path that come from PYTHONPATH or the user site, and not from the environment."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    on_pythonpath = [os.path.abspath(entry) for entry in entries if os.path.exists(entry)]  # noqa: PTH100, PTH110
    folders: dict[str, SearchLocation] = {
        folder: "PYTHONPATH" for folder in interpreter.path if folder in on_pythonpath
    }
    if interpreter.user_site and interpreter.user_folder:
        folders[interpreter.user_folder] = "user site"
    return folders


def job_folder_damage(
    folders: Sequence[str], installation: Installation, interpreter: Interpreter, cache: Cache
) -> tuple[Damage, ...]:
    """Returns the files in the job's own folders that are imported as if they were libraries."""
    imports = RequiredImports(interpreter.path, installation.packages, cache)
    locations: dict[str, SearchLocation] = dict.fromkeys(folders, "script folder")
    damage = list(shadowing_files(locations, installation.module_owners, interpreter, imports))
    if entry := _mistaken_for_datasets(folders, installation.packages, interpreter.path):
        damage.append(Damage("datasets", "local-file", (entry,), place="script folder", breaks=(TRAINER,)))
    return tuple(damage)


def shadowing_files(
    folders: Mapping[str, SearchLocation],
    owners: Mapping[str, ModuleOwner],
    interpreter: Interpreter,
    imports: RequiredImports,
) -> Iterator[Damage]:
    """Yields the modules in these folders that hide one of the training stack or of the standard library."""
    search_order = [*folders, *interpreter.path]
    resolved = set(interpreter.built_in)  # the modules that an earlier part of the search provides
    for folder, location in folders.items():
        for module, entry in _importable_entries(folder):
            package, real_folder = owners.get(module, ModuleOwner(module, ""))
            # Only PYTHONPATH and the script's folder come before the standard library.
            if module in sys.stdlib_module_names and not real_folder and location != "user site":
                real_folder = interpreter.standard_library
            if module in resolved or not real_folder:
                continue
            if real_folder in search_order and search_order.index(real_folder) <= search_order.index(folder):
                continue
            resolved.add(module)
            local, real = f"{folder}/{entry}", f"{real_folder}/{entry}"
            if os.path.realpath(local) == os.path.realpath(real):
                continue
            shown = entry if location == "script folder" else local
            if _is_a_copy(local, real):
                yield Damage(package, "hidden-copy", (shown,), place=location)
            elif breaks := _libraries_needing(module, real_folder, owners, imports):
                yield Damage(package, "local-file", (shown,), place=location, breaks=breaks)


def _mistaken_for_datasets(folders: Sequence[str], packages: Mapping[str, str], path: Sequence[str]) -> str | None:
    """Returns a file or folder that Trainer takes for the datasets library, where that is not installed.

    From transformers 5.0 it takes anything of that name for the library, even a folder of data.
    """
    if "datasets" in packages or numbers(packages.get("transformers", "")) < (5,):
        return None
    if any(file_size(f"{folder}/datasets/__init__.py") for folder in path):
        return None
    for folder in folders:
        for entry in ("datasets/", "datasets.py"):
            exists = file_size(f"{folder}/{entry}") is not None
            if exists and not file_size(f"{folder}/{entry}arrow_dataset.py"):  # a checkout of the library has that file
                return entry
    return None


def _libraries_needing(
    module: str, real_folder: str, owners: Mapping[str, ModuleOwner], imports: RequiredImports
) -> tuple[str, ...]:
    """Returns the libraries that cannot be imported while this top-level module is shadowed."""
    if module in owners:
        package = owners[module].package
        is_main_module = module.lower() == package.replace("-", "_")
        return imports.libraries_needing({module}, package, [module] if is_main_module else [])
    # The inspected Python may lack a module that envdoctor's own standard library has.
    has_source = any(file_size(f"{real_folder}/{file}") for file in (f"{module}.py", f"{module}/__init__.py"))
    if has_source or any(Path(real_folder, "lib-dynload").glob(f"{module}.*")):
        return imports.libraries_needing({module})
    return ()


def _importable_entries(folder: str) -> Iterator[tuple[str, str]]:
    """Yields each module's name and its entry. A folder without __init__.py is left out: any installed package wins."""
    for entry in sorted(folder_entries(folder)):
        if entry.endswith(".py"):
            yield entry.removesuffix(".py"), entry
        elif entry.isidentifier() and file_size(f"{folder}/{entry}/__init__.py") is not None:
            yield entry, f"{entry}/"


def _is_a_copy(local: str, installed: str) -> bool:
    """Whether a local module is some release of the installed library, such as a checkout, and not unrelated code."""
    if local.endswith(".py"):
        local_size, installed_size = file_size(local) or 0, file_size(installed) or 0
        has_similar_size = installed_size > 10_000 and installed_size / 2 < local_size < installed_size * 2
        return has_similar_size and _shared_line_ratio(local, installed) > 0.5
    installed_entries = folder_entries(installed)
    shared = (folder_entries(local) & installed_entries) - {"__init__.py"}
    return len(shared) >= max(2, len(installed_entries) / 4)


def _shared_line_ratio(local: str, installed: str) -> float:
    """Returns the share of the installed file's lines that the local file has too."""
    try:
        local_lines, installed_lines = (set(Path(file).read_bytes().splitlines()) for file in (local, installed))
    except OSError:
        return 0
    return len(local_lines & installed_lines) / len(installed_lines)
