"""Lists the installed distributions, from their metadata files."""

import importlib.metadata
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
from packaging.utils import canonicalize_name

from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.records import file_size, recorded_code
from envdoctor.model.environment import Origin
from envdoctor.runtime.snapshot import change_time_ns

_CONDA_NAMES = {"pytorch": "torch"}


class InstalledCopy(NamedTuple):
    """One installed copy of a distribution, as its dist-info folder describes it."""

    version: str
    requires: list[str]
    origin: Origin | None
    dist_info: str = ""  # the path of its dist-info folder
    position: int = 0  # among the copies of this distribution, in the order in which importlib.metadata finds them
    has_metadata: bool = True  # if its METADATA cannot be read, the name and version come from the folder's name

    @property
    def folder(self) -> str:
        """The folder in which it is installed, such as site-packages."""
        return os.path.dirname(self.dist_info)  # noqa: PTH120 - thousands of calls, and Path is slow

    @property
    def from_conda(self) -> bool:
        return self.origin is not None and self.origin.kind == "conda"


class CondaPackage(NamedTuple):
    """A package that conda records as installed."""

    name: str  # as on PyPI
    version: str
    record: Path  # its file in conda-meta


class _CoreMetadata(NamedTuple):
    """The fields of a METADATA file that envdoctor uses."""

    name: str
    version: str
    requires: list[str]


class _DirectUrl(msgspec.Struct):
    """A direct_url.json file, which an installer writes for a package that did not come from an index."""

    url: str
    vcs_info: dict[str, object] = {}
    dir_info: dict[str, object] = {}


def installed_packages(interpreter: Interpreter) -> dict[str, InstalledCopy]:
    """Returns the copy of each distribution that Python imports, by canonical name."""
    return {name: copies[0] for name, copies in installed_copies(interpreter).items()}


def installed_copies(interpreter: Interpreter) -> dict[str, list[InstalledCopy]]:
    """Returns every copy of each distribution, by canonical name. The one that Python imports comes first."""
    from_conda = {(package.name, package.version) for package in conda_packages(interpreter)}
    copies: dict[str, list[InstalledCopy]] = {}
    for distribution in importlib.metadata.distributions(path=list(dict.fromkeys(interpreter.path))):
        info = str(getattr(distribution, "_path", ""))  # no public attribute names it
        if Path(info).name.startswith("~"):  # pip renames a folder so while it uninstalls
            continue
        metadata = _read_metadata(distribution)
        if found := metadata or _metadata_from_folder_name(info):
            name, version, requires = found
            origin = _origin(distribution, in_conda_records=(name, version.partition("+")[0]) in from_conda)
            earlier = copies.setdefault(name, [])
            earlier.append(InstalledCopy(version, requires, origin, info, len(earlier), has_metadata=bool(metadata)))
    return {name: _with_active_copy_first(copies[name]) for name in sorted(copies)}


def conda_packages(interpreter: Interpreter) -> Iterator[CondaPackage]:
    for record in Path(interpreter.prefix).glob("conda-meta/*-*-*.json"):
        name, version, _build = record.stem.rsplit("-", 2)
        yield CondaPackage(canonicalize_name(_CONDA_NAMES.get(name, name)), version, record)


def editable_checkout(origin: Origin | None) -> str | None:
    """Returns the folder that an editable install was made from, or None for any other install."""
    if not (origin and origin.kind == "editable"):
        return None
    from urllib.request import url2pathname  # slow to import

    return url2pathname(urlsplit(origin.url or "").path)


def _read_metadata(distribution: importlib.metadata.Distribution) -> _CoreMetadata | None:
    """Returns None if the metadata is empty, missing or truncated, as an interrupted install leaves it."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        metadata = distribution.metadata
        names, versions = metadata.get_all("Name"), metadata.get_all("Version")
        if names and versions:
            requires = metadata.get_all("Requires-Dist") or _egg_requirements(distribution)
            return _CoreMetadata(canonicalize_name(names[0].strip()), versions[0].strip(), requires)
    return None


def _egg_requirements(distribution: importlib.metadata.Distribution) -> list[str]:
    if not _metadata_file(distribution, "requires.txt"):
        return []
    return distribution.requires or []


def _metadata_from_folder_name(info: str) -> _CoreMetadata | None:
    """Returns None if the package's code is gone too, since the folder is then left over from an uninstall."""
    name, _, version = Path(info).stem.partition("-")
    has_code = any(file_size(f"{Path(info).parent}/{path}") is not None for path in recorded_code(info))
    return _CoreMetadata(canonicalize_name(name), version, []) if version and has_code else None


def _with_active_copy_first(copies: list[InstalledCopy]) -> list[InstalledCopy]:
    """Orders the copies that share the first folder by how well they match the files, which the last install wrote."""
    in_first_folder = [copy for copy in copies if copy.folder == copies[0].folder]
    if len(in_first_folder) == 1:
        return copies
    return sorted(in_first_folder, key=_mismatch_with_disk) + copies[len(in_first_folder) :]


def _mismatch_with_disk(copy: InstalledCopy) -> tuple[float, int]:
    """Sort key: the share of the copy's files that differ from its RECORD, and then the newest copy first."""
    sizes = {path: size for path, size in recorded_code(copy.dist_info).items() if size is not None}
    changed = sum(file_size(f"{copy.folder}/{path}") != size for path, size in sizes.items())
    changed_share = changed / len(sizes) if sizes else 1.0
    return changed_share, -change_time_ns(copy.dist_info)


def _origin(distribution: importlib.metadata.Distribution, *, in_conda_records: bool) -> Origin | None:
    # Conda packages often carry a direct_url.json left over from their build.
    if in_conda_records or _metadata_file(distribution, "INSTALLER").strip() == "conda":
        return Origin("conda")
    try:
        record = msgspec.json.decode(_metadata_file(distribution, "direct_url.json"), type=_DirectUrl)
        parts = urlsplit(record.url)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # without credentials and signed queries
    if commit := record.vcs_info.get("commit_id"):
        return Origin("git", url, str(commit))
    return Origin("editable" if record.dir_info.get("editable") else "url", url)


def _metadata_file(distribution: importlib.metadata.Distribution, name: str) -> str:
    """Returns the text of a file in the dist-info folder, or "" if it cannot be read."""
    try:
        return distribution.read_text(name) or ""
    except (OSError, ValueError):
        return ""
