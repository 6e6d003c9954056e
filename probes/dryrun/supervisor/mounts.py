"""Reads the table of mounts, and makes new ones."""

from __future__ import annotations

import errno
import os
import re
import struct
from pathlib import Path
from typing import NamedTuple

from . import libc

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _UNBINDABLE, _PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x20000, 0x40000
_LOCKED_FLAGS = {"nosuid": 0x2, "nodev": 0x4, "noexec": 0x8}  # a remount in a user namespace must repeat these
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000
_UNREACHABLE = (errno.EACCES, errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.ESTALE)


class Mount(NamedTuple):
    """A line of /proc/self/mountinfo."""

    file_system: str
    options: list[str]


def read_mounts() -> dict[Path, Mount]:
    """Returns the last mount at each mount point."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]:
        fields = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), fields[4])
        file_system = fields[fields.index(b"-") + 1].decode()
        found[Path(os.fsdecode(point))] = Mount(file_system, fields[5].decode().split(","))
    return found


def mount(file_system: str, target: Path, options: str = "") -> None:
    libc.call(
        "mount", file_system, target, file_system, sum(_LOCKED_FLAGS.values()) if file_system == "proc" else 0, options
    )


def bind(source: Path, target: Path, *, recursive: bool = True) -> None:
    libc.call("mount", source, target, None, _BIND | (_RECURSIVE if recursive else 0), None)


def exclude_from_binds(target: Path) -> None:
    libc.call("mount", None, target, None, _UNBINDABLE, None)


def drop_cached_names(target: Path) -> None:
    """Has a file system forget each name that is not in use, which a remount does."""
    libc.call("mount", None, target, None, _REMOUNT, None)


def set_writable(target: Path, options: list[str], *, writable: bool) -> None:
    flags = sum(_LOCKED_FLAGS.get(option, 0) for option in options) | (0 if writable else _READ_ONLY)
    libc.call("mount", None, target, None, _REMOUNT | _BIND | flags, None)


def make_all_read_only(mounts: dict[Path, Mount]) -> None:
    """Also keeps later mounts of the host out, since they would be writable."""
    libc.call("mount", None, "/", None, _PRIVATE | _RECURSIVE, None)
    attributes = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
    try:
        libc.call("syscall", _MOUNT_SETATTR, _AT_FDCWD, "/", _AT_RECURSIVE, attributes, len(attributes))
    except OSError:  # before Linux 5.12
        for point, found in mounts.items():
            try:
                set_writable(point, found.options, writable=False)
            except OSError as error:
                if error.errno not in _UNREACHABLE:
                    raise
