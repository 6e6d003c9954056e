"""The standard streams, which may be closed, full or unable to show a character."""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import TextIO

_OF_WRITING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


def prepare_streams() -> None:
    """One that is closed counts as /dev/null. Otherwise the next file or pipe to be opened would get its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, errors="backslashreplace")  # noqa: PTH123, SIM115 - it stays open
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def is_failed_write(error: OSError) -> bool:
    return error.errno in _OF_WRITING and error.filename is None


def say(message: str) -> None:
    with suppress(OSError):
        print(f"envdoctor: {message}", file=sys.stderr)


def flush_or_drop() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            drop_unwritten(stream)


def drop_unwritten(stream: TextIO) -> None:
    """Python would try again as it exits, and then hang, or complain and change the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
