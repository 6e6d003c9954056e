"""Measures the host memory, shared memory, locked memory and scratch space that a job on this node may use."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from envdoctor.model.health import LowResource, Resource
from envdoctor.runtime.threads import call_with_timeout

_LOW_MIB = 512  # a resource is recorded only below this
_STATVFS_TIMEOUT_SECONDS = 1.0


def host_memory_mib() -> int | None:
    """Returns the node's RAM, or the limit of this process's cgroup if that is lower."""
    if sys.platform == "win32":
        return None
    try:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (ValueError, OSError):
        return None
    limit = cgroup_limit("memory", "memory.limit_in_bytes", "memory.max")
    return (physical if limit is None else min(physical, limit)) // 2**20


def cgroup_limit(controller: str, v1_file: str, v2_file: str) -> int | None:
    """Returns the lowest limit that this process's cgroup or one of its ancestors sets, if any does."""
    paths: list[Path] = []
    with suppress(OSError, ValueError):
        for line in os.fsdecode(Path("/proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers not in ("", controller):
                continue
            file = v1_file if controllers else v2_file  # version 2 names no controller
            cgroup = Path(name.lstrip("/"))
            paths += [Path("/sys/fs/cgroup", controllers, folder, file) for folder in (cgroup, *cgroup.parents)]
    limits = []
    for path in paths:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(path.read_bytes()))
    return min(limits, default=None)


def low_resources(*, whole_node: bool = False) -> tuple[LowResource, ...]:
    """Returns those of shared memory, locked memory and scratch space that are low."""
    scratch = os.environ.get("TMPDIR") or "/tmp"
    amounts: list[tuple[Resource, int | None, str | None]] = [
        ("shared-memory", _free_mib("/dev/shm"), "/dev/shm"),
        ("locked-memory", _lockable_mib(whole_node=whole_node), None),
        ("scratch", _free_mib(scratch), scratch),
    ]
    return tuple(LowResource(kind, mib, folder) for kind, mib, folder in amounts if mib is not None and mib < _LOW_MIB)


def _free_mib(folder: str) -> int | None:
    if sys.platform != "linux":
        return None
    space = call_with_timeout(_STATVFS_TIMEOUT_SECONDS, lambda: os.statvfs(folder))
    if space is None or not space.f_blocks:  # a file system without a size reports no blocks
        return None
    out_of_inodes = space.f_files > 0 and space.f_favail == 0
    return 0 if out_of_inodes else space.f_bavail * space.f_frsize // 2**20


def _lockable_mib(*, whole_node: bool) -> int | None:
    """Returns the memlock limit. None if it is unlimited, or if there is no InfiniBand adapter to need it."""
    if sys.platform != "linux":
        return None
    import resource

    if not any(Path("/dev/infiniband").glob("uverbs*")):
        return None
    soft, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    limit = hard if whole_node else soft  # jobs get at most the hard limit of the scheduler's daemon
    return None if limit == resource.RLIM_INFINITY else limit // 2**20
