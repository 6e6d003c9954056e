"""Installed files that are not as their installer left them."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envdoctor.collect.elf import Elf
from envdoctor.collect.interpreter import Interpreter
from envdoctor.collect.packages import Installed, conda_packages
from envdoctor.collect.reach import Reach
from envdoctor.collect.records import SHOWN, Contents, is_binary, module_of, size_of
from envdoctor.collect.requirements import unmet_requirements
from envdoctor.knowledge.extensions import is_essential
from envdoctor.model.installs import Damage

# A patch or two is the user's own business; this many changed modules are another release.
_OVERWRITTEN_SHARE, _OVERWRITTEN_LEAST = 0.1, 8
_CHECKED_BY_TRANSFORMERS = (
    "tqdm", "regex", "requests", "packaging", "filelock", "numpy", "tokenizers", "huggingface-hub", "safetensors",
    "pyyaml",
)  # fmt: skip
_PYTHON_TAG = re.compile(r"\.(cpython-\d+[a-z]*)-[^/]*\.so$")


def file_damage(package: Contents, interpreter: Interpreter, reach: Reach) -> Iterator[Damage]:
    sizes = {path: size_of(f"{package.folder}/{path}") for path in package.files}
    differing = [path for path, size in package.files.items() if sizes[path] is None or size not in (None, sizes[path])]
    if lost := [path for path in differing if _is_lost(package, path, sizes[path])]:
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


def record_damage(copies: Mapping[str, list[Installed]], interpreter: Interpreter) -> Iterator[Damage]:
    conda = {name: (version, record) for name, version, record in conda_packages(interpreter)}
    for name, (used, *others) in copies.items():
        beside = [each for each in others if each.folder == used.folder and each.version != used.version]
        if beside:
            records = tuple(Path(each.info).name for each in (used, *beside))
            versions = tuple(each.version for each in (used, *beside))
            breaks = ("transformers",) if _stale_record_refused(name, copies) else ()
            yield Damage(name, "two-records", records, versions=versions, breaks=breaks)
        elif name in conda and _replaced(used, *conda[name], interpreter):
            yield Damage(name, "pip-and-conda", versions=(used.version, conda[name][0]))
        if (source := editable_source(used)) and not os.path.exists(source):  # noqa: PTH110 - never raises
            yield Damage(name, "missing-files", (source,), 1, breaks=(name,))


def _stale_record_refused(name: str, copies: Mapping[str, list[Installed]]) -> bool:
    """transformers checks these versions as it is imported, and is told that of the record which is listed first."""
    if name not in _CHECKED_BY_TRANSFORMERS or "transformers" not in copies:
        return False
    told = min(copies[name], key=lambda each: each.position)
    packages = {"transformers": copies["transformers"][0], name: told}
    return any(each.needs == name for each in unmet_requirements(packages, {}, {}))


def editable_source(package: Installed) -> str | None:
    """The checkout that an editable install imports from, if its path file or finder still names that."""
    if not (package.origin and package.origin.kind == "editable"):
        return None
    source = unquote(urlsplit(package.origin.url or "").path)
    with suppress(OSError, ValueError):
        for pointer in re.findall(r"(?m)^([^/,]+\.(?:pth|py)),", Path(package.info, "RECORD").read_text("utf-8")):
            if source in Path(package.folder, pointer).read_text("utf-8"):
                return source
    return None


def _replaced(used: Installed, version: str, record: Path, interpreter: Interpreter) -> bool:
    """Has pip put another release where conda believes its own to be?"""
    by_conda = used.origin is not None and used.origin.kind == "conda"
    if by_conda or not Path(used.folder).is_relative_to(interpreter.prefix):
        return False
    with suppress(OSError):
        # Some of conda's names, such as tzdata, belong to something else on PyPI.
        project = Path(used.info).name.partition("-")[0].lower()
        return f"site-packages/{project}-{version}".encode() in record.read_bytes().lower()
    return False
