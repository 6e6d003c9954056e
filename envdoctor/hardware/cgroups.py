"""The limits that a scheduler or container sets through this process's control groups."""

from contextlib import suppress
from pathlib import Path


def control_group_limit(controller: str, v1_file: str, v2_file: str) -> int | None:
    """The tightest of the group and its ancestors, or None if none of them sets one."""
    files: list[Path] = []
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in ("", controller):  # version 2, or version 1
                group, file = Path(name.lstrip("/")), v1_file if controllers else v2_file
                files += [Path("/sys/fs/cgroup", controllers, each, file) for each in (group, *group.parents)]
    limits = []
    for path in files:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(path.read_bytes()))
    return min(limits, default=None)
