"""The installed distributions, from their metadata files."""

import importlib.metadata
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
from packaging.utils import canonicalize_name

from envdoctor.installed.integrity.records import recorded_code, size_of
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.model.environment import Origin
from envdoctor.runtime.snapshot import change_time_ns

_CONDA_NAMES = {"pytorch": "torch"}


class Installed(NamedTuple):
    version: str
    requires: list[str]
    origin: Origin | None
    info: str = ""  # its dist-info folder
    position: int = 0  # among the records of its name, in the order in which Python finds them
    described: bool = True  # if its METADATA cannot be read, the name and version are those of the folder

    @property
    def folder(self) -> str:
        return os.path.dirname(self.info)  # noqa: PTH120 - thousands of calls, and Path is slow


class _DirectUrl(msgspec.Struct):
    url: str
    vcs_info: dict[str, object] = {}
    dir_info: dict[str, object] = {}


def installed_packages(interpreter: Interpreter) -> dict[str, Installed]:
    """By canonical name. Of two copies the one earlier on the path counts, as it does for import."""
    return {name: copies[0] for name, copies in installed_copies(interpreter).items()}


def installed_copies(interpreter: Interpreter) -> dict[str, list[Installed]]:
    """Every record of each distribution, the one whose code is imported first."""
    from_conda = {(name, version) for name, version, _ in conda_packages(interpreter)}
    copies: dict[str, list[Installed]] = {}
    for distribution in importlib.metadata.distributions(path=list(dict.fromkeys(interpreter.path))):
        info = str(getattr(distribution, "_path", ""))  # no public attribute names it
        if Path(info).name.startswith("~"):  # what pip sets aside while it uninstalls
            continue
        description = _description(distribution)
        if found := description or _told_by_folder(info):
            name, version, requires = found
            origin = _origin(distribution, (name, version.partition("+")[0]) in from_conda)
            known = copies.setdefault(name, [])
            known.append(Installed(version, requires, origin, info, len(known), described=bool(description)))
    return {name: _in_use_first(copies[name]) for name in sorted(copies)}


def _description(distribution: importlib.metadata.Distribution) -> tuple[str, str, list[str]] | None:
    """Its name, version and requirements. An interrupted install leaves metadata that is empty, missing or cut off."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        metadata = distribution.metadata
        names, versions = metadata.get_all("Name"), metadata.get_all("Version")
        if names and versions:
            requires = metadata.get_all("Requires-Dist") or _egg_requirements(distribution)
            return canonicalize_name(names[0].strip()), versions[0].strip(), requires
    return None


def _told_by_folder(info: str) -> tuple[str, str, list[str]] | None:
    """Only if its code is still there; else the folder is what an uninstall has left."""
    name, _, version = Path(info).stem.partition("-")
    present = any(size_of(f"{Path(info).parent}/{path}") is not None for path in recorded_code(info))
    return (canonicalize_name(name), version, []) if version and present else None


def _in_use_first(copies: list[Installed]) -> list[Installed]:
    """Of several records in one folder, the files on disk say which was installed last."""
    together = [copy for copy in copies if copy.folder == copies[0].folder]
    return sorted(together, key=_misfit) + copies[len(together) :] if len(together) > 1 else copies


def _misfit(copy: Installed) -> tuple[float, int]:
    files = {path: size for path, size in recorded_code(copy.info).items() if size is not None}
    changed = sum(size_of(f"{copy.folder}/{path}") != size for path, size in files.items())
    return changed / len(files) if files else 1.0, -change_time_ns(copy.info)


def _egg_requirements(distribution: importlib.metadata.Distribution) -> list[str]:
    return (_text(distribution, "requires.txt") and distribution.requires) or []


def conda_packages(interpreter: Interpreter) -> Iterator[tuple[str, str, Path]]:
    """The name, version and record of each."""
    for record in Path(interpreter.prefix).glob("conda-meta/*-*-*.json"):
        name, version, _build = record.stem.rsplit("-", 2)
        yield canonicalize_name(_CONDA_NAMES.get(name, name)), version, record


def _origin(distribution: importlib.metadata.Distribution, in_conda_records: bool) -> Origin | None:
    # Conda packages often carry a direct_url.json left over from their build.
    if in_conda_records or _text(distribution, "INSTALLER").strip() == "conda":
        return Origin("conda")
    try:
        record = msgspec.json.decode(_text(distribution, "direct_url.json"), type=_DirectUrl)
        parts = urlsplit(record.url)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # less credentials and signed queries
    if commit := record.vcs_info.get("commit_id"):
        return Origin("git", url, str(commit))
    return Origin("editable" if record.dir_info.get("editable") else "url", url)


def _text(distribution: importlib.metadata.Distribution, name: str) -> str:
    try:
        return distribution.read_text(name) or ""
    except (OSError, ValueError):
        return ""


def checkout_of(origin: Origin | None) -> str | None:
    """The folder that an editable install was made from."""
    if not (origin and origin.kind == "editable"):
        return None
    from urllib.request import url2pathname  # slow to import

    return url2pathname(urlsplit(origin.url or "").path)
