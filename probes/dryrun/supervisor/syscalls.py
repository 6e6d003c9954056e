"""The table of system calls that the guard is asked about."""

from __future__ import annotations

import os
from typing import NamedTuple


class Syscall(NamedTuple):
    """A system call. `arguments` names its arguments, as the guard knows them; `at` is the folder of `path`."""

    action: str
    arguments: str
    x86_64: int
    aarch64: int | None = None


_TABLE = (
    Syscall("open", "path flags mode", 2),
    Syscall("open", "path mode", 85),  # creat
    Syscall("open", "at path flags mode", 257, 56),
    Syscall("mkdir", "path mode", 83),
    Syscall("mkdir", "at path mode", 258, 34),
    Syscall("mknod", "path mode", 133),
    Syscall("mknod", "at path mode", 259, 33),
    Syscall("symlink", "target path", 88),
    Syscall("symlink", "target at path", 266, 36),
    Syscall("link", "old_path path", 86),
    Syscall("link", "old_at old_path at path flags", 265, 37),
    Syscall("rename", "old_path path", 82),
    Syscall("rename", "old_at old_path at path", 264, 38),
    Syscall("rename", "old_at old_path at path flags", 316, 276),
    Syscall("rmdir", "path", 84),
    Syscall("unlink", "path", 87),
    Syscall("unlink", "at path flags", 263, 35),
    Syscall("truncate", "path length", 76, 45),
    Syscall("chmod", "path mode", 90),
    Syscall("chmod", "at mode", 91, 52),
    Syscall("chmod", "at path mode", 268, 53),
    Syscall("chown", "path", 92),
    Syscall("chown", "at", 93, 55),
    Syscall("chown", "path", 94),
    Syscall("chown", "at path", 260, 54),
    Syscall("utime", "path", 132),
    Syscall("utime", "path", 235),
    Syscall("utime", "at path", 261),
    Syscall("utime", "at path", 280, 88),
    Syscall("xattr", "path", 188, 5),
    Syscall("xattr", "path", 189, 6),
    Syscall("xattr", "at", 190, 7),
    Syscall("xattr", "path", 197, 14),
    Syscall("xattr", "path", 198, 15),
    Syscall("xattr", "at", 199, 16),
    Syscall("chdir", "path", 80, 49),
    Syscall("bind", "socket address length", 49, 200),
    Syscall("connect", "socket address length", 42, 203),
    Syscall("connect", "socket data size flags address length", 44, 206),  # sendto
    Syscall("kill", "pid signal", 62, 129),
)
# Newer ways to do the same, which programs do without on older kernels:
# pidfd_send_signal, io_uring_setup, openat2, fchmodat2, setxattrat, removexattrat and file_setattr.
WITHHELD = (424, 425, 437, 452, 463, 466, 469)

_MACHINE = os.uname().machine
AUDIT_ARCH, SECCOMP = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}.get(_MACHINE, (0, -1))
BY_NUMBER: dict[int, Syscall] = {number: call for call in _TABLE if (number := getattr(call, _MACHINE, None))}
