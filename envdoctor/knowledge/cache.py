"""Answers kept on disk between runs. A cache that is absent, corrupt, full or read-only only costs time."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import platformdirs

from envdoctor.knowledge.turns import one_first

Answer = TypeVar("Answer")
Stamp = tuple[str, int, int, int]


def stamps(paths: Iterable[str | Path]) -> list[Stamp]:
    """What changes when one of these files or folders does, comes or goes."""
    return [_stamp(os.fspath(path)) for path in paths]


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 - thousands of calls, and Path is slow
    except (OSError, ValueError):
        return path, -1, 0, 0
    # Installers and container builds may give every file one modification time.
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def own_code() -> str:
    """Another envdoctor may give another answer."""
    files: list[str] = []
    for folder, inner, names in os.walk(Path(__file__).parent.parent):
        inner[:] = [name for name in inner if name != "__pycache__"]
        files += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    return digest(ascii(stamps(sorted(files))))


def digest(key: object) -> str:
    return hashlib.sha256(msgspec.json.encode(key, enc_hook=str, order="sorted")).hexdigest()[:32]


class _Entry(msgspec.Struct):
    code: str
    stamps: list[Stamp]
    answer: msgspec.Raw


class Cache(NamedTuple):
    folder: Path | None  # None keeps nothing
    patience: float = 150.0  # seconds to wait for an answer that another task is working out

    @classmethod
    def of_user(cls, enabled: bool) -> "Cache":
        return cls(platformdirs.user_cache_path("envdoctor") if enabled else None)

    def remembered(
        self, topic: str, key: object, kind: type[Answer], compute: Callable[[], tuple[Answer, Iterable[str | Path]]]
    ) -> Answer:
        """The answer for a key, for as long as the files that `compute` says it read stay as they are."""
        if kept := self.recall(topic, key, kind):
            return kept[0]
        if self.folder is None:
            return compute()[0]
        # The tasks of a job start together, and would all work out the same answer.
        with one_first(self.folder / topic / f"{digest([__file__, key])}.lock", time.monotonic() + self.patience):
            if kept := self.recall(topic, key, kind):
                return kept[0]
            answer, read = compute()
            self.keep(topic, key, answer, read)
        return answer

    def recall(self, topic: str, key: object, kind: type[Answer]) -> tuple[Answer, list[str]] | None:
        """A kept answer and the files that it rests on, unless one of them has changed."""
        with suppress(OSError, msgspec.DecodeError):
            if self.folder:
                entry = msgspec.msgpack.decode(
                    (self.folder / topic / digest([__file__, key])).read_bytes(), type=_Entry
                )
                read = [stamp[0] for stamp in entry.stamps]
                if entry.code == own_code() and entry.stamps == stamps(read):
                    return msgspec.msgpack.decode(entry.answer, type=kind), read
        return None

    def keep(self, topic: str, key: object, answer: object, read: Iterable[str | Path]) -> None:
        with suppress(OSError, UnicodeError):
            if self.folder:
                entry = _Entry(own_code(), stamps(read), msgspec.Raw(msgspec.msgpack.encode(answer)))
                write_whole(self.folder / topic / digest([__file__, key]), msgspec.msgpack.encode(entry))


NO_CACHE = Cache(None)


def write_whole(path: Path, content: bytes) -> None:
    """All or nothing, since many tasks may share one home folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
