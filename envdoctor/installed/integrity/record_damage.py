"""Installers' records that are unreadable, or that contradict each other or the files."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from envdoctor.installed.integrity.shadows import places
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.packages import Installed, checkout_of, conda_packages
from envdoctor.installed.requirements import unmet_requirements
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.installs import Damage

_CHECKED_BY_TRANSFORMERS = (
    "tqdm", "regex", "requests", "packaging", "filelock", "numpy", "tokenizers", "huggingface-hub", "safetensors",
    "pyyaml",
)  # fmt: skip


def record_damage(copies: Mapping[str, list[Installed]], interpreter: Interpreter) -> Iterator[Damage]:
    yield from _hidden_copies(copies, interpreter)
    # pip moves conda's fsspec or numpy in nearly every such environment, and no harm comes of it.
    stack = packages_with(Trait.STACK)
    conda = {name: (version, file) for name, version, file in conda_packages(interpreter) if name in stack}
    for name, (used, *others) in copies.items():
        beside = [each for each in others if each.folder == used.folder and each.version != used.version]
        breaks = ("transformers",) if (beside or not used.described) and _refused_by_transformers(name, copies) else ()
        if not used.described:
            yield Damage(name, "missing-files", (f"{Path(used.info).name}/METADATA",), 1, breaks=breaks)
        elif beside:
            records = tuple(Path(each.info).name for each in (used, *beside))
            versions = tuple(each.version for each in (used, *beside))
            yield Damage(name, "two-records", records, versions=versions, breaks=breaks)
        elif name in conda and _replaced(used, *conda[name], interpreter):
            yield Damage(name, "pip-and-conda", versions=(used.version, conda[name][0]))
        if (source := editable_source(used)) and not os.path.exists(source):  # noqa: PTH110 - never raises
            yield Damage(name, "missing-files", (source,), 1, breaks=(name,))


def _refused_by_transformers(name: str, copies: Mapping[str, list[Installed]]) -> bool:
    """transformers checks these versions as it is imported, and is told that of the record which is listed first."""
    if name not in _CHECKED_BY_TRANSFORMERS or "transformers" not in copies:
        return False
    told = min(copies[name], key=lambda each: each.position)
    packages = {"transformers": copies["transformers"][0], **({name: told} if told.described else {})}
    return any(each.needs == name for each in unmet_requirements(packages, {}, {}))


def editable_source(package: Installed) -> str | None:
    """The checkout that an editable install imports from, if its path file or finder still names that."""
    if not (source := checkout_of(package.origin)):
        return None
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


def _hidden_copies(copies: Mapping[str, list[Installed]], interpreter: Interpreter) -> Iterator[Damage]:
    """A release from outside the environment that wins over another inside it."""
    outside = places(interpreter)
    for name, (used, *others) in copies.items():
        inside = [
            each
            for each in others
            if each.folder not in outside and Path(each.folder).is_relative_to(interpreter.prefix)
        ]
        if used.folder in outside and inside and inside[0].version != used.version:
            versions = used.version, inside[0].version
            yield Damage(name, "hidden-copy", (used.folder,), versions=versions, place=outside[used.folder])
