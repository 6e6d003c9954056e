"""Changes to files that their size and modification time do not show."""

import os
import time


def edit_in_place(path, offset=0):
    """Overwrites one byte, and keeps the size, the inode and the modification time."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"#")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    next_tick()


def next_tick():
    """Waits until a change gets a new change time: the kernel stamps files with a coarse clock."""
    time.sleep(0.02)
