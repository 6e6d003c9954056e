"""The resource limits under which probes run. A pass holds under the same limits, and under more generous ones."""

import os
import sys
from contextlib import suppress

from envdoctor.hardware.cgroups import control_group_limit
from envdoctor.model.environment import Environment

Limits = dict[str, int]  # what is not limited is absent

_RLIMITS = ("AS", "DATA", "STACK", "NOFILE", "NPROC", "FSIZE", "CPU", "MEMLOCK")
_AMPLE_SHARED_MEMORY = 2**30


def current_limits(environment: Environment) -> Limits:
    limits = {
        "memory": environment.host_memory_mib,
        "pids": control_group_limit("pids", "pids.max", "pids.max"),
        "shared memory": _free_shared_memory(),
    }
    return {name: value for name, value in limits.items() if value is not None} | _rlimits()


def allows_as_much(limits: Limits, earlier: Limits) -> bool:
    # Each thread reserves a stack of this size, so a larger one can fail where a smaller one did not.
    if limits.get("RLIMIT_STACK") != earlier.get("RLIMIT_STACK"):
        return False
    return all(name in earlier and value >= earlier[name] for name, value in limits.items())


def _rlimits() -> Limits:
    if sys.platform == "win32":
        return {}
    import resource

    soft = {f"RLIMIT_{name}": resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in _RLIMITS}
    return {name: value for name, value in soft.items() if value != resource.RLIM_INFINITY}


def _free_shared_memory() -> int | None:
    """Rounded down to a power of two, since it varies from moment to moment."""
    if sys.platform != "linux":
        return None
    with suppress(OSError):
        if os.access("/dev/shm", os.W_OK):
            space = os.statvfs("/dev/shm")
            free = space.f_bavail * space.f_frsize
            if not space.f_blocks or free >= _AMPLE_SHARED_MEMORY:  # a file system without a size reports none
                return None
            return (1 << free.bit_length()) // 2
    return 0
