"""How much host memory a job here may use."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def host_memory_mib() -> int | None:
    """The machine's, or less where a scheduler or container limits this process's control group."""
    if sys.platform == "win32":
        return None
    try:
        limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    except (ValueError, OSError):
        return None
    for file in _limit_files():
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(file.read_bytes()))
    return min(limits) // 2**20


def _limit_files() -> list[Path]:
    files: list[Path] = []
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in ("", "memory"):  # version 2, or version 1
                group = Path(name.lstrip("/"))
                limit = "memory.limit_in_bytes" if controllers else "memory.max"
                files += [Path("/sys/fs/cgroup", controllers, each, limit) for each in (group, *group.parents)]
    return files
