"""An on-disk cache whose entries are valid until the files that they were computed from change.

A cache that is absent, corrupt, full or read-only only costs time.
"""

import hashlib
import os
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import platformdirs

from envdoctor.runtime.cleanup import ManagedResource
from envdoctor.runtime.lock import single_flight
from envdoctor.runtime.snapshot import Snapshot, file_identity

Value = TypeVar("Value")


@cache
def code_digest() -> str:
    """Returns a digest that changes with envdoctor's own source files, since other code may compute other values."""
    files: list[str] = []
    for folder, subfolders, names in os.walk(Path(__file__).parent.parent):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        files += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    return digest(ascii([(file, file_identity(file)) for file in sorted(files)]))


def digest(key: object) -> str:
    """Returns a short hash of the key, fit for a file name."""
    try:
        text = msgspec.json.encode(key, enc_hook=str, order="sorted")
    except UnicodeError:  # a path need not be UTF-8
        text = ascii(key).encode()
    return hashlib.sha256(text).hexdigest()[:32]


class _Entry(msgspec.Struct):
    """What one cache file holds."""

    code: str  # the digest of the envdoctor that wrote it
    files: Snapshot
    value: msgspec.Raw


class Cache(NamedTuple):
    """A folder of cached values, which many tasks may share."""

    folder: Path | None  # None caches nothing
    lock_timeout: float = 150.0  # seconds to wait for a value that another task is computing

    @classmethod
    def for_user(cls, *, enabled: bool) -> "Cache":
        """Returns the cache in the user's home, or one that caches nothing if it is disabled or there is no home."""
        with suppress(RuntimeError):
            # Without a home, some releases of platformdirs raise and others give a path below the working directory.
            if enabled and (folder := platformdirs.user_cache_path("envdoctor")).is_absolute():
                return cls(folder)
        return cls(None)

    def get_or_compute(
        self,
        topic: str,
        key: object,
        kind: type[Value],
        compute: Callable[[], tuple[Value, Iterable[str | Path] | None]],
    ) -> Value:
        """Returns the cached value for a key, or else computes and caches it.

        `compute` returns the value and the files that it read. With None for the files, the value is not cached.
        """
        if hit := self.get(topic, key, kind):
            return hit[0]
        if self.folder is None:
            return compute()[0]
        # The tasks of a job start together, and would all compute the same value.
        lock = _entry_path(self.folder, topic, key).with_suffix(".lock")
        with single_flight(lock, time.monotonic() + self.lock_timeout):
            if hit := self.get(topic, key, kind):
                return hit[0]
            value, files = compute()
            if files is not None:
                self.put(topic, key, value, files)
        return value

    def get(self, topic: str, key: object, kind: type[Value]) -> tuple[Value, list[str]] | None:
        """Returns a cached value and the files that it was computed from, unless one of them has changed."""
        if self.folder is None:
            return None
        path = _entry_path(self.folder, topic, key)
        entry = read_verified(path, _Entry)
        if entry and entry.code == code_digest() and (files := entry.files.revalidate()):
            if files is not entry.files:
                write_atomically(path, _Entry(entry.code, files, entry.value))
            with suppress(msgspec.DecodeError):
                return msgspec.msgpack.decode(entry.value, type=kind), list(files.stamps)
        return None

    def put(self, topic: str, key: object, value: object, files: Iterable[str | Path]) -> None:
        """Caches a value until one of the files changes."""
        with suppress(UnicodeError):
            if self.folder:
                entry = _Entry(code_digest(), Snapshot.capture(files), msgspec.Raw(msgspec.msgpack.encode(value)))
                write_atomically(_entry_path(self.folder, topic, key), entry)


NO_CACHE = Cache(None)


def _entry_path(folder: Path, topic: str, key: object) -> Path:
    return folder / topic / digest([__file__, key])


def write_atomically(path: Path, value: object) -> None:
    """Writes a value with its checksum, completely or not at all, since many tasks may share one home folder."""
    temporary = path.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError, UnicodeError):
        content = msgspec.msgpack.encode(value)
        path.parent.mkdir(parents=True, exist_ok=True)
        with ManagedResource(temporary.touch, lambda _: _unlink(temporary)):
            with temporary.open("r+b") as file:  # this mode does not create it again after a cleanup
                file.write(_checksum(content) + content)
            temporary.replace(path)


def read_verified(path: Path, kind: type[Value]) -> Value | None:
    """Reads what `write_atomically` wrote, or None if it is damaged: a flipped bit could pass for another version."""
    with suppress(OSError, msgspec.DecodeError):
        data = path.read_bytes()
        if data[:4] == _checksum(data[4:]):
            return msgspec.msgpack.decode(data[4:], type=kind)
    return None


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "big")


def _unlink(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
