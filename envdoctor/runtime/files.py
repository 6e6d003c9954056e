"""Reading a file that a user hands in."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from envdoctor.model.errors import RefusedInputError

STDIN = "-"
LIMIT_MIB = 4


def display_name(path: str) -> str:
    return "standard input" if path == STDIN else path


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """A file, or standard input for `-`. A failure to open or to read it is a RefusedInputError."""
    if path == STDIN and sys.stdin is None:
        raise RefusedInputError("cannot read standard input: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise RefusedInputError(f"cannot read {display_name(path)}: {error.strerror or error}") from None
    except ValueError as error:  # such as a NUL in the path
        raise RefusedInputError(f"cannot read {display_name(path)}: {error}") from None


def read_text(path: str) -> str:
    """The text of a file, or of standard input for `-`, with `\\n` line ends."""
    from charset_normalizer import from_bytes

    limit = LIMIT_MIB * 2**20
    with opened(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise RefusedInputError(f"{display_name(path)} is larger than the limit of {LIMIT_MIB} MiB")
    # Version lists and configs are not prose. With no sample to judge by its looks, the first encoding that fits wins.
    text = from_bytes(data, steps=1, chunk_size=1, threshold=10, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise RefusedInputError(f"{display_name(path)} is not a text file in UTF-8, UTF-16 or Windows-1252")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")
