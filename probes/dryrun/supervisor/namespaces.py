"""Starts a process in user, mount, PID, IPC and network namespaces of its own."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import Callable

from . import libc
from .plan import send

_NEW_MOUNT, _NEW_IPC, _NEW_USER, _NEW_PID, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_CAP_SYS_ADMIN = 21


def fork(run: Callable[[], object]) -> int:
    """Runs the function in a child that dies with this process. envdoctor is told if it raises an exception."""
    pid = os.fork()
    if pid:
        return pid
    try:
        libc.die_with_parent()
        run()
    except Exception as error:
        send(error=getattr(error, "strerror", None) or repr(error))
    finally:
        os._exit(0)


def start_inside(run: Callable[[], None]) -> None:
    """Runs the function as process 1."""
    outside, inside = socket.socketpair()

    def unshare() -> None:
        outside.close()
        libc.call("unshare", _NEW_USER | _NEW_MOUNT | _NEW_PID | _NEW_IPC | _NEW_NETWORK)
        inside.send(b".")
        if inside.recv(1):
            libc.withhold_capability(_CAP_SYS_ADMIN)  # or a job that runs as root could undo the mounts
            with socket.socket() as control:
                fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
            os.waitpid(fork(run), 0)

    pid = fork(unshare)
    inside.close()
    with outside:
        try:
            if outside.recv(1):
                _map_ids(Path(f"/proc/{pid}"))
                outside.send(b".")
        except OSError as error:
            send(error=f"mapping the user: {error.strerror}")


def _map_ids(process: Path) -> None:
    """Keeps each id as it is. Only root may map more than its own."""
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
        with suppress(PermissionError):
            (process / name).write_text("".join(f"{first} {first} {count}\n" for first, _, count in ranges))
            continue
        (process / "setgroups").write_text("deny")
        (process / name).write_text(f"{own} {own} 1\n")
