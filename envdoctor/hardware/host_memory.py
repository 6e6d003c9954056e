"""How much host memory a job here may use."""

import os
import sys

from envdoctor.hardware.cgroups import control_group_limit


def host_memory_mib() -> int | None:
    """The machine's, or less where a scheduler or container limits this process's control group."""
    if sys.platform == "win32":
        return None
    try:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (ValueError, OSError):
        return None
    limit = control_group_limit("memory", "memory.limit_in_bytes", "memory.max")
    return (physical if limit is None else min(physical, limit)) // 2**20
