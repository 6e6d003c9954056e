"""Finds package metadata that is unreadable, or that contradicts other metadata or the files."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from envdoctor.installed.integrity.shadows import external_folders
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.packages import CondaPackage, InstalledCopy, conda_packages, editable_checkout
from envdoctor.installed.requirements import unmet_requirements
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.installs import Damage

_CHECKED_BY_TRANSFORMERS = (
    "tqdm", "regex", "requests", "packaging", "filelock", "numpy", "tokenizers", "huggingface-hub", "safetensors",
    "pyyaml",
)  # fmt: skip


def record_damage(copies: Mapping[str, list[InstalledCopy]], interpreter: Interpreter) -> Iterator[Damage]:
    """Compares the copies of each package with each other, and with conda's records."""
    yield from _hidden_copies(copies, interpreter)
    # Only the training libraries count: pip replaces conda's fsspec or numpy nearly everywhere, and does no harm.
    stack = packages_with(Trait.STACK)
    conda = {package.name: package for package in conda_packages(interpreter) if package.name in stack}
    for name, (active, *others) in copies.items():
        stale = [copy for copy in others if copy.folder == active.folder and copy.version != active.version]
        if not active.has_metadata:
            metadata = f"{Path(active.dist_info).name}/METADATA"
            yield Damage(name, "missing-files", (metadata,), 1, breaks=_failing_version_checks(name, copies))
        elif stale:
            records = tuple(Path(copy.dist_info).name for copy in (active, *stale))
            versions = tuple(copy.version for copy in (active, *stale))
            yield Damage(name, "two-records", records, versions=versions, breaks=_failing_version_checks(name, copies))
        elif name in conda and _pip_replaced(active, conda[name], interpreter):
            yield Damage(name, "pip-and-conda", versions=(active.version, conda[name].version))
        if (source := editable_source(active)) and not os.path.exists(source):  # noqa: PTH110 - never raises
            yield Damage(name, "missing-files", (source,), 1, breaks=(name,))


def _failing_version_checks(name: str, copies: Mapping[str, list[InstalledCopy]]) -> tuple[str, ...]:
    """Returns the libraries that refuse to be imported because of this package's metadata.

    transformers checks some versions on import, and importlib.metadata gives it that of the first copy that it finds.
    """
    if name not in _CHECKED_BY_TRANSFORMERS or "transformers" not in copies:
        return ()
    first_found = min(copies[name], key=lambda copy: copy.position)
    visible = {"transformers": copies["transformers"][0]}
    if first_found.has_metadata:
        visible[name] = first_found
    is_refused = any(unmet.needs == name for unmet in unmet_requirements(visible, stack={}, markers={}))
    return ("transformers",) if is_refused else ()


def editable_source(package: InstalledCopy) -> str | None:
    """Returns the checkout that an editable install imports from, if its .pth file or finder still names it."""
    if not (source := editable_checkout(package.origin)):
        return None
    with suppress(OSError, ValueError):
        for pointer in re.findall(r"(?m)^([^/,]+\.(?:pth|py)),", Path(package.dist_info, "RECORD").read_text("utf-8")):
            if source in Path(package.folder, pointer).read_text("utf-8"):
                return source
    return None


def _pip_replaced(active: InstalledCopy, conda: CondaPackage, interpreter: Interpreter) -> bool:
    """Whether pip has put another release where conda believes its own to be."""
    if active.from_conda or not Path(active.folder).is_relative_to(interpreter.prefix):
        return False
    with suppress(OSError):
        # Some of conda's names, such as tzdata, belong to something else on PyPI.
        project = Path(active.dist_info).name.partition("-")[0].lower()
        return f"site-packages/{project}-{conda.version}".encode() in conda.record.read_bytes().lower()
    return False


def _hidden_copies(copies: Mapping[str, list[InstalledCopy]], interpreter: Interpreter) -> Iterator[Damage]:
    """Yields each package whose release in the environment is hidden by another release from outside it."""
    external = external_folders(interpreter)
    for name, (active, *others) in copies.items():
        internal = [
            copy
            for copy in others
            if copy.folder not in external and Path(copy.folder).is_relative_to(interpreter.prefix)
        ]
        if active.folder in external and internal and internal[0].version != active.version:
            versions = active.version, internal[0].version
            yield Damage(name, "hidden-copy", (active.folder,), versions=versions, place=external[active.folder])
