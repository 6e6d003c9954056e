"""Handles the standard streams, which may be closed, full or unable to show a character."""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import TextIO

from envdoctor.runtime.plain import printable

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


def prepare_streams() -> None:
    """Opens /dev/null for each closed stream, and has standard output escape what it cannot encode.

    Otherwise the next file or pipe to be opened would get the closed stream's descriptor.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, errors="backslashreplace")  # noqa: PTH123, SIM115 - it stays open
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def is_failed_write(error: OSError) -> bool:
    """Tells whether the error came from writing to a stream, and not from a named file."""
    return error.errno in _WRITE_ERRORS and error.filename is None


def print_message(message: str) -> None:
    """Prints one line on standard error, if that can be written."""
    with suppress(OSError):
        print(f"envdoctor: {printable(message)}", file=sys.stderr)


def flush_or_discard() -> None:
    """Flushes both output streams, and discards what cannot be written."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            discard_unwritten(stream)


def discard_unwritten(stream: TextIO) -> None:
    """Points the stream at /dev/null.

    Otherwise Python would flush it again at exit, and then hang, or complain and change the exit status.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
