"""Installed files that are not as their installer left them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envdoctor.installed.binaries.elf import Elf
from envdoctor.installed.integrity.records import SHOWN, Contents, is_binary, module_of, size_of
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.packages import conda_packages
from envdoctor.installed.required_imports import Reach
from envdoctor.model.installs import Damage
from envdoctor.torch_builds.extensions import is_essential

# A patch or two is the user's own business; this many changed modules are another release.
_OVERWRITTEN_SHARE, _OVERWRITTEN_LEAST = 0.1, 8
_PYTHON_TAG = re.compile(r"\.(cpython-\d+[a-z]*)-[^/]*\.so$")


def file_damage(package: Contents, interpreter: Interpreter, reach: Reach) -> Iterator[Damage]:
    sizes = {path: size_of(f"{package.folder}/{path}") for path in package.files}
    differing = [path for path, size in package.files.items() if sizes[path] is None or size not in (None, sizes[path])]
    lost = [path for path in differing if _is_lost(package, path, sizes[path])]
    if lost and package.by_conda:
        lost = _shipped_by_conda(package, lost, interpreter)
    if lost:
        unloadable = _with_dependents(package, lost)
        breaks = package.broken_by(unloadable, reach)
        if any(is_essential(package.name, path) for path in unloadable):
            breaks = tuple(dict.fromkeys((package.name, *breaks)))
        yield Damage(package.name, "missing-files", tuple(lost[:SHOWN]), len(lost), breaks=breaks)
    elif len(changed := [path for path in differing if path.endswith(".py")]) >= max(
        _OVERWRITTEN_LEAST, _OVERWRITTEN_SHARE * len(sizes)
    ):
        yield Damage(package.name, "overwritten", tuple(changed[:SHOWN]), len(changed))

    foreign = _for_another_python(package, f"{interpreter.abi}{interpreter.abi_flags}")
    if foreign and (breaks := package.broken_by(foreign, reach.within(package.top_level))):
        yield Damage(package.name, "other-python", tuple(foreign[:SHOWN]), len(foreign), breaks=breaks)


def _is_lost(package: Contents, path: str, size: int | None) -> bool:
    file = f"{package.folder}/{path}"
    if size is None:
        return not (path.endswith(".py") and size_of(f"{file}c"))  # some images keep only the bytecode
    if is_binary(path):
        return Elf(file).cut_short  # a stripped library is smaller too
    # An editor ends a module with a newline; a full disk ends it anywhere.
    with suppress(OSError):
        return size < 0.9 * (package.files[path] or 0) and not Path(file).read_bytes().endswith(b"\n")
    return False


def _shipped_by_conda(package: Contents, paths: list[str], interpreter: Interpreter) -> list[str]:
    """A conda package keeps the RECORD of its build, from before the recipe moved files or split them off."""
    shipped = b""
    for name, _, record in conda_packages(interpreter):
        if name == package.name:
            with suppress(OSError):
                shipped = record.read_bytes()
    return [path for path in paths if f'site-packages/{path}"'.encode() in shipped]


def _with_dependents(package: Contents, lost: list[str]) -> set[str]:
    """The lost files, and the package's libraries that link to them."""
    found = set(lost)
    if any(map(is_binary, lost)):
        needs = {path: set(Elf(f"{package.folder}/{path}").needed) for path in package.binaries}
        while True:
            names = {path.rpartition("/")[2] for path in found}
            if not (more := {path for path in needs if needs[path] & names} - found):
                break
            found |= more
    return found


def _for_another_python(package: Contents, abi: str) -> list[str]:
    foreign = [path for path in package.binaries if (tag := _PYTHON_TAG.search(path)) and tag[1] != abi]
    usable = {module_of(path) for path in package.files.keys() - foreign} if foreign else set()
    return [path for path in foreign if module_of(path) not in usable]
