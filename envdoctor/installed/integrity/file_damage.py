"""Finds installed files that are missing, truncated, overwritten or compiled for another Python."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envdoctor.installed.binaries.elf import Elf
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.packages import conda_packages
from envdoctor.installed.records import PackageFiles, file_size, is_binary, module_name
from envdoctor.installed.required_imports import RequiredImports
from envdoctor.model.installs import MAX_EXAMPLES, Damage
from envdoctor.torch_builds.extensions import is_essential

# A few changed modules are the user's own patches. This many are another release.
_MIN_OVERWRITTEN_SHARE = 0.1
_MIN_OVERWRITTEN_FILES = 8
_PYTHON_TAG = re.compile(r"\.(cpython-\d+[a-z]*)-[^/]*\.so$")


def file_damage(package: PackageFiles, interpreter: Interpreter, imports: RequiredImports) -> Iterator[Damage]:
    """Compares a package's files on disk with its RECORD."""
    on_disk = {path: file_size(f"{package.folder}/{path}") for path in package.sizes}
    differing = [
        path
        for path, recorded in package.sizes.items()
        if on_disk[path] is None or recorded not in (None, on_disk[path])
    ]
    lost = [path for path in differing if _is_lost(package, path, on_disk[path])]
    if lost and package.from_conda:
        lost = _shipped_by_conda(package, lost, interpreter)
    changed = [path for path in differing if path.endswith(".py")]
    if lost:
        unloadable = _with_dependents(package, lost)
        breaks = package.libraries_needing(unloadable, imports)
        if any(is_essential(package.name, path) for path in unloadable):
            breaks = tuple(dict.fromkeys((package.name, *breaks)))
        yield Damage(package.name, "missing-files", tuple(lost[:MAX_EXAMPLES]), len(lost), breaks=breaks)
    elif len(changed) >= max(_MIN_OVERWRITTEN_FILES, _MIN_OVERWRITTEN_SHARE * len(on_disk)):
        yield Damage(package.name, "overwritten", tuple(changed[:MAX_EXAMPLES]), len(changed))

    foreign = _built_for_another_python(package, f"{interpreter.abi}{interpreter.abi_flags}")
    if foreign and (breaks := package.libraries_needing(foreign, imports.limited_to(package.top_level))):
        yield Damage(package.name, "other-python", tuple(foreign[:MAX_EXAMPLES]), len(foreign), breaks=breaks)


def _is_lost(package: PackageFiles, path: str, size: int | None) -> bool:
    """Whether a file that differs from its RECORD is missing or truncated, and not merely edited."""
    file = f"{package.folder}/{path}"
    if size is None:
        return not (path.endswith(".py") and file_size(f"{file}c"))  # some images keep only the bytecode
    if is_binary(path):
        return Elf(file).truncated  # its size alone does not tell: a stripped library is smaller too
    # An editor ends a module with a newline; a full disk ends it anywhere.
    with suppress(OSError):
        return size < 0.9 * (package.sizes[path] or 0) and not Path(file).read_bytes().endswith(b"\n")
    return False


def _shipped_by_conda(package: PackageFiles, paths: list[str], interpreter: Interpreter) -> list[str]:
    """Returns those of the paths that conda really installed.

    A conda package keeps the RECORD of its build, from before the recipe moved files or split them off.
    """
    shipped = b""
    for name, _, record in conda_packages(interpreter):
        if name == package.name:
            with suppress(OSError):
                shipped = record.read_bytes()
    return [path for path in paths if f'site-packages/{path}"'.encode() in shipped]


def _with_dependents(package: PackageFiles, lost: list[str]) -> set[str]:
    """Returns the lost files, and the package's libraries that link to them, directly or not."""
    unloadable = set(lost)
    if not any(map(is_binary, lost)):
        return unloadable
    needs = {path: set(Elf(f"{package.folder}/{path}").needed) for path in package.binaries}
    while True:
        names = {path.rpartition("/")[2] for path in unloadable}
        dependents = {path for path in needs if needs[path] & names}
        if dependents <= unloadable:
            return unloadable
        unloadable |= dependents


def _built_for_another_python(package: PackageFiles, abi: str) -> list[str]:
    """Returns the extension modules that have another Python's tag, and no counterpart that this one can load."""
    foreign = [path for path in package.binaries if (tag := _PYTHON_TAG.search(path)) and tag[1] != abi]
    if not foreign:
        return []
    loadable = {module_name(path) for path in package.sizes.keys() - foreign}
    return [path for path in foreign if module_name(path) not in loadable]
