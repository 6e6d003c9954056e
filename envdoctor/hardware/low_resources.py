"""Shared memory, locked memory and scratch space, where there is little of them."""

import os
import sys
from pathlib import Path

from envdoctor.model.health import Resource, Shortage
from envdoctor.runtime.threads import call_with_timeout

_LITTLE_MIB = 512
_FILE_SYSTEM_SECONDS = 1.0


def shortages(*, whole_node: bool = False) -> tuple[Shortage, ...]:
    shared, scratch = "/dev/shm", os.environ.get("TMPDIR") or "/tmp"
    amounts: list[tuple[Resource, int | None, str | None]] = [
        ("shared-memory", _free_mib(shared), shared),
        ("locked-memory", _lockable_mib(whole_node), None),
        ("scratch", _free_mib(scratch), scratch),
    ]
    return tuple(Shortage(kind, mib, folder) for kind, mib, folder in amounts if mib is not None and mib < _LITTLE_MIB)


def _free_mib(folder: str) -> int | None:
    if sys.platform != "linux":
        return None
    space = call_with_timeout(_FILE_SYSTEM_SECONDS, lambda: os.statvfs(folder))
    if space is None or not space.f_blocks:  # a file system without a size reports none
        return None
    out_of_files = space.f_files > 0 and space.f_favail == 0
    return 0 if out_of_files else space.f_bavail * space.f_frsize // 2**20


def _lockable_mib(whole_node: bool) -> int | None:
    """None where nothing limits it, or there is no InfiniBand adapter to need it."""
    if sys.platform != "linux":
        return None
    import resource

    if not any(Path("/dev/infiniband").glob("uverbs*")):
        return None
    soft, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    limit = hard if whole_node else soft  # jobs get at most the hard limit of the scheduler's daemon
    return None if limit == resource.RLIM_INFINITY else limit // 2**20
