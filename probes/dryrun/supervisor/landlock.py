"""Has Landlock refuse every write outside the scratch folder."""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from pathlib import Path

from . import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_ABI, _PATH_BENEATH = 1, 1
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_SCOPE_SIGNAL = 2


def make_ruleset(scratch: Path) -> int:
    """Returns its descriptor. What an old ABI cannot refuse or allow, the guard carries out in the job's place."""
    try:
        abi = libc.call("syscall", _CREATE_RULESET, None, 0, _GET_ABI)
    except OSError as error:
        raise OSError(error.errno, "the kernel does not offer it") from None
    handled = _WRITE_FILE | _REMOVE_AND_MAKE | (_REFER if abi >= 2 else 0) | (_TRUNCATE if abi >= 3 else 0)
    attributes = struct.pack("3Q", handled, 0, _SCOPE_SIGNAL if abi >= 6 else 0)
    ruleset = libc.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    _allow(ruleset, scratch, handled)
    devices = [path for path in Path("/dev").iterdir() if path.name not in ("shm", "mqueue", "hugepages")]
    for path in (Path("/proc"), *devices):
        with suppress(OSError):
            if not path.is_symlink() and (path.is_char_device() or path.is_dir()):
                _allow(ruleset, path, handled & (_WRITE_FILE | _TRUNCATE))
    return ruleset


def restrict_self(ruleset: int) -> None:
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)


def _allow(ruleset: int, path: Path, access: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0)
    finally:
        os.close(descriptor)
