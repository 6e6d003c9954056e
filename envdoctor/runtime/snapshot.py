"""Tells whether files have changed since a cached value was computed from them.

Installers and container builds may give every file one modification time, so the change time counts too. But uv and
conda install by hard link, and a file's change time also moves whenever another environment gains or loses a link to
it. A file with several links therefore has a checksum, which is consulted when nothing but that time has moved.
"""

import os
import stat
import zlib
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

Stamp = tuple[int, int, int, int]  # size, mode, modification time, change time

_ABSENT: Stamp = (-1, 0, 0, 0)
_LARGEST_READ_BYTES = 4 * 2**20  # CUDA's libraries come to gigabytes, and often lie on a network file system
_SAME_INSTALL_NS = 10**9


class Snapshot(Struct, frozen=True):
    """The state of some files and folders, which need not exist."""

    stamps: dict[str, Stamp] = {}
    checksums: dict[str, int] = {}  # of hard-linked files
    inodes: dict[str, int] = {}  # of hard-linked files that are too large to read
    node_local: tuple[str, ...] = ()  # folders of which each node has a copy, with change times of its own

    @classmethod
    def capture(cls, paths: Iterable[str | Path], node_local: tuple[str, ...] = ()) -> "Snapshot":
        """Records the present state of these paths."""
        stamps, checksums, inodes = {}, {}, {}
        for path in map(str, paths):
            status = _stat(path)
            stamps[path] = _stamp(status, node_local=path.startswith(node_local))
            if status and _is_hard_linked(status) and not path.startswith(node_local):
                if status.st_size > _LARGEST_READ_BYTES:
                    inodes[path] = status.st_ino
                elif (checksum := _checksum(path)) is not None:
                    checksums[path] = checksum
        return cls(stamps, checksums, inodes, node_local)

    def revalidate(self) -> "Snapshot | None":
        """Compares the snapshot with the files as they are now, and returns None if one has changed.

        Otherwise it returns this snapshot, or a copy with new change times, which the caller should store.
        """
        relinked: dict[str, Stamp] = {}
        for path, before in self.stamps.items():
            status = _stat(path)
            now = _stamp(status, node_local=path.startswith(self.node_local))
            if now == before:
                continue
            if status is None or now[:3] != before[:3]:
                return None
            if path in self.checksums:
                if _checksum(path) != self.checksums[path]:
                    return None
            elif status.st_ino != self.inodes.get(path):
                return None
            relinked[path] = now
        if not relinked:
            return self
        # An installer links a large file in the same moment as the small ones around it. An edit comes alone.
        installs = [stamp[3] for path, stamp in relinked.items() if path in self.checksums]
        for path in relinked.keys() & self.inodes.keys():
            if not any(abs(relinked[path][3] - moment) <= _SAME_INSTALL_NS for moment in installs):
                return None
        return Snapshot(self.stamps | relinked, self.checksums, self.inodes, self.node_local)


def file_identity(path: str) -> Stamp:
    """Returns a stamp for use in a cache key. For a hard-linked file, the inode stands in for the change time."""
    status = _stat(path)
    stamp = _stamp(status, node_local=False)
    return (*stamp[:3], status.st_ino) if status and _is_hard_linked(status) else stamp


def change_time_ns(path: str | Path) -> int:
    """Returns the file's change time, or zero if it does not exist."""
    return _stamp(_stat(os.fspath(path)), node_local=False)[3]


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116 - thousands of calls, and Path is slow
    except (OSError, ValueError):
        return None


def _stamp(status: os.stat_result | None, *, node_local: bool) -> Stamp:
    if status is None:
        return _ABSENT
    return status.st_size, status.st_mode, status.st_mtime_ns, 0 if node_local else status.st_ctime_ns


def _is_hard_linked(status: os.stat_result) -> bool:
    return status.st_nlink > 1 and stat.S_ISREG(status.st_mode)


def _checksum(path: str) -> int | None:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - Path is slow
            return zlib.crc32(file.readall())
    except OSError:
        return None
