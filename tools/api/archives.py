"""Lists a package's published releases, and downloads their Python source into a work folder, once each."""

import io
import json
import re
import tarfile
import zipfile
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin
from urllib.request import Request, urlopen

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

_MAX_WHOLE_WHEEL_BYTES = 30 * 2**20  # of a larger wheel only the source is fetched, with range requests
_TIMEOUT_SECONDS = 180


class PublishedRelease(NamedTuple):
    """The file of a package index that stands for one release."""

    version: Version
    filename: str
    url: str
    size: int
    yanked: bool
    uploaded: date


def published_releases(index: str, name: str, since: str) -> list[PublishedRelease]:
    """Returns one file for each final release since a date, oldest release first."""
    page = f"{index.rstrip('/')}/{name}/"
    with urlopen(
        Request(page, headers={"Accept": "application/vnd.pypi.simple.v1+json"}), timeout=_TIMEOUT_SECONDS
    ) as response:
        files = json.load(response)["files"]
    best: dict[Version, PublishedRelease] = {}
    for file in sorted(files, key=_preference):
        version = _version(file["filename"])
        if version and not version.is_prerelease and file["upload-time"] >= since:
            url = urljoin(page, file["url"])
            yanked, uploaded = bool(file.get("yanked")), date.fromisoformat(file["upload-time"][:10])
            best.setdefault(version, PublishedRelease(version, file["filename"], url, file["size"], yanked, uploaded))
    return sorted(best.values())


def _preference(file: dict[str, Any]) -> tuple[bool, bool, int, int]:
    """Sort key that puts Linux wheels first, since the others' metadata and a few of their modules differ.

    Among them, those for the oldest Python come first, since NumPy leaves modules out for the newer ones.
    """
    name = file["filename"]
    is_for_linux = name.endswith(("any.whl", "x86_64.whl")) and "macosx" not in name
    python = int(match[1]) if (match := re.search(r"-cp3(\d+)-", name)) else 99
    return not name.endswith(".whl"), not is_for_linux, python, file["size"]


def _version(filename: str) -> Version | None:
    try:
        return (parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename)(filename)[1]
    except ValueError:
        return None


def fetch_archive(release: PublishedRelease, folder: Path) -> Path:
    """Returns a zip file with the release's source, its metadata, and at least the names of its other files."""
    path = folder / f"{release.version}.zip"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        if release.filename.endswith(".whl") and release.size <= _MAX_WHOLE_WHEEL_BYTES:
            draft.write_bytes(_download(release.url))
        else:
            read_members = _wheel_members if release.filename.endswith(".whl") else _sdist_members
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
                for name, content in read_members(release):
                    target.writestr(name, content)
        draft.replace(path)
    return path


def _wheel_members(release: PublishedRelease) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(io.BufferedReader(_RemoteFile(release), 4 * 2**20)) as wheel:
        for member in sorted(wheel.infolist(), key=lambda member: member.header_offset):
            if member.filename.endswith((".py", ".pyi", ".dist-info/METADATA")):
                yield member.filename, wheel.read(member)
            else:
                yield member.filename, b""


def _sdist_members(release: PublishedRelease) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=io.BytesIO(_download(release.url))) as sdist:
        for member in sdist:
            name = member.name.partition("/")[2].removeprefix("src/")
            if (name.endswith((".py", ".pyi")) or name == "PKG-INFO") and member.isfile():
                file = sdist.extractfile(member)
                yield name.replace("PKG-INFO", "sdist.dist-info/METADATA"), file.read() if file else b""


def _download(url: str, headers: dict[str, str] | None = None) -> bytes:
    with urlopen(Request(url, headers=headers or {}), timeout=_TIMEOUT_SECONDS) as response:
        content: bytes = response.read()
        return content


class _RemoteFile(io.RawIOBase):
    """A file on a server, read with range requests."""

    def __init__(self, release: PublishedRelease) -> None:
        self._release, self._position = release, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._release.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._release.size)
        if end <= self._position:
            return 0
        content = _download(self._release.url, {"Range": f"bytes={self._position}-{end - 1}"})
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
