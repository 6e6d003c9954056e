"""Answers kept on disk between runs. A cache that is absent, corrupt, full or read-only only costs time."""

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

from envdoctor.runtime.cleanup import Temporary
from envdoctor.runtime.lock import one_first
from envdoctor.runtime.snapshot import Snapshot, file_identity

Answer = TypeVar("Answer")


@cache
def own_code() -> str:
    """Another envdoctor may give another answer."""
    files: list[str] = []
    for folder, inner, names in os.walk(Path(__file__).parent.parent):
        inner[:] = [name for name in inner if name != "__pycache__"]
        files += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    return digest(ascii([(file, file_identity(file)) for file in sorted(files)]))


def digest(key: object) -> str:
    try:
        text = msgspec.json.encode(key, enc_hook=str, order="sorted")
    except UnicodeError:  # a path need not be UTF-8
        text = ascii(key).encode()
    return hashlib.sha256(text).hexdigest()[:32]


class _Entry(msgspec.Struct):
    code: str
    files: Snapshot
    answer: msgspec.Raw


class Cache(NamedTuple):
    folder: Path | None  # None keeps nothing
    patience: float = 150.0  # seconds to wait for an answer that another task is working out

    @classmethod
    def of_user(cls, enabled: bool) -> "Cache":
        with suppress(RuntimeError):
            # For a user without a home, some releases raise and others answer with a path below the working directory.
            if enabled and (folder := platformdirs.user_cache_path("envdoctor")).is_absolute():
                return cls(folder)
        return cls(None)

    def remembered(
        self,
        topic: str,
        key: object,
        kind: type[Answer],
        compute: Callable[[], tuple[Answer, Iterable[str | Path] | None]],
    ) -> Answer:
        """The answer for a key, for as long as the files that `compute` says it read stay as they are.

        With None in place of the files, the answer is not kept.
        """
        if kept := self.recall(topic, key, kind):
            return kept[0]
        if self.folder is None:
            return compute()[0]
        # The tasks of a job start together, and would all work out the same answer.
        with one_first(_file(self.folder, topic, key).with_suffix(".lock"), time.monotonic() + self.patience):
            if kept := self.recall(topic, key, kind):
                return kept[0]
            answer, read = compute()
            if read is not None:
                self.keep(topic, key, answer, read)
        return answer

    def recall(self, topic: str, key: object, kind: type[Answer]) -> tuple[Answer, list[str]] | None:
        """A kept answer and the files that it rests on, unless one of them has changed."""
        if self.folder is None:
            return None
        path = _file(self.folder, topic, key)
        entry = read_whole(path, _Entry)
        if entry and entry.code == own_code() and (files := entry.files.renewed()):
            if files is not entry.files:
                write_whole(path, _Entry(entry.code, files, entry.answer))
            with suppress(msgspec.DecodeError):
                return msgspec.msgpack.decode(entry.answer, type=kind), list(files.stamps)
        return None

    def keep(self, topic: str, key: object, answer: object, read: Iterable[str | Path]) -> None:
        with suppress(UnicodeError):
            if self.folder:
                entry = _Entry(own_code(), Snapshot.of(read), msgspec.Raw(msgspec.msgpack.encode(answer)))
                write_whole(_file(self.folder, topic, key), entry)


NO_CACHE = Cache(None)


def _file(folder: Path, topic: str, key: object) -> Path:
    return folder / topic / digest([__file__, key])


def write_whole(path: Path, value: object) -> None:
    """All or nothing, since many tasks may share one home folder."""
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError, UnicodeError):
        content = msgspec.msgpack.encode(value)
        path.parent.mkdir(parents=True, exist_ok=True)
        with Temporary(draft.touch, lambda _: _unlink(draft)):
            with draft.open("r+b") as file:  # which would not make it anew, were it swept away
                file.write(_checksum(content) + content)
            draft.replace(path)


def read_whole(path: Path, kind: type[Answer]) -> Answer | None:
    """None unless it is as it was written. One flipped bit could otherwise pass for another version or bound."""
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
