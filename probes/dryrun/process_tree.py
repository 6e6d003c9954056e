"""Finds the processes that descend from one, in /proc."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def descendants(ancestor: int) -> list[int]:
    """Returns the live ones, each after its parent."""
    # Some kernels do not list a thread's children. Reading every process is slow on a login node.
    parents = None if Path(f"/proc/self/task/{os.getpid()}/children").exists() else _parents()
    found = [ancestor]
    for pid in found:
        found += _children(pid) if parents is None else [child for child in parents if parents[child] == pid]
    return [pid for pid in found[1:] if _status(pid)[:1] not in ([], [b"Z"])]


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                found += map(int, (thread / "children").read_bytes().split())
    return found


def _parents() -> dict[int, int]:
    statuses = {int(entry.name): _status(int(entry.name)) for entry in Path("/proc").glob("[0-9]*")}
    return {pid: int(status[1]) for pid, status in statuses.items() if status}


def _status(pid: int) -> list[bytes]:
    """Returns the fields of a process that follow its name: its state, its parent and so on."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []
