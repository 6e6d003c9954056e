"""Finds the processes that descend from one, in /proc."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class ProcessTree:
    """The descendants of one process."""

    def __init__(self, ancestor: int) -> None:
        self._ancestor = ancestor
        status = _status(ancestor)
        self._started = status.started if status else 0
        self._strangers: set[int] = set()  # older than the ancestor; a login node has thousands, so each is read once

    def __contains__(self, pid: int) -> bool:
        while status := _status(pid):
            if (pid := status.parent) == self._ancestor:
                return True
        return False

    def pids(self) -> list[int]:
        """Returns the live ones, each after its parent."""
        listed = {int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()}
        statuses = {pid: status for pid in listed - self._strangers if (status := _status(pid))}
        found = [self._ancestor]
        for parent in found:
            found += [pid for pid, status in statuses.items() if status.parent == parent]
        self._strangers = (self._strangers & listed) | {
            pid for pid in statuses if statuses[pid].started < self._started
        }
        return [pid for pid in found[1:] if not statuses[pid].is_zombie]


class _Status(NamedTuple):
    parent: int
    started: int  # in clock ticks
    is_zombie: bool


def _status(pid: int) -> _Status | None:
    try:
        state, parent, *others = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return _Status(int(parent), int(others[17]), state == b"Z")
