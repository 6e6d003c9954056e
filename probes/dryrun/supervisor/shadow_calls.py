"""Carries out the job's system calls on files in the shadow tree, for code that the hook cannot redirect."""

from __future__ import annotations

import errno
import os
import socket
import sys
from pathlib import Path

from ..shadow import Shadow, Use, use_of_open
from . import libc
from .plan import report_change
from .seccomp import Call

_AT_FDCWD, _AT_REMOVEDIR, _AT_SYMLINK_FOLLOW = -100, 0x200, 0x400
_ADJUSTMENTS = ("chmod", "chown", "utime", "xattr")  # Landlock covers none of them


class ShadowCalls:
    """Answers a call with its result, or with None where the kernel's own handling is harmless."""

    def __init__(self, shadow: Shadow) -> None:
        self._shadow = shadow

    def __call__(self, call: Call) -> int | None:
        if call.action == "chdir":
            return None
        if call.action == "bind":
            self._check_bind(call)
            return None
        if call.action == "open":
            return self._open(call)
        if call.action in _ADJUSTMENTS:
            return self._adjust(call)
        if call.action in ("rename", "link"):
            self._rename_or_link(call)
        else:
            self._change_entry(call)
        return 0

    def _writable(self, path: str, use: Use) -> Path:
        target = self._shadow.prepare(path, use)
        if not self._shadow.holds(target):
            raise self._refusal(path)
        return Path(target)

    def _refusal(self, path: str) -> OSError:
        report_change("files", f"a write to {path} was refused")
        return OSError(errno.EACCES, "refused")

    def _open(self, call: Call) -> int | None:
        path, flags = call.path(), call.integer("flags")
        target = self._shadow.prepare(path, use_of_open(flags), follow=not flags & os.O_NOFOLLOW)
        if target.startswith(("/sys/", "/proc/sys/")):
            raise self._refusal(path)
        if not self._shadow.holds(target) or os.path.realpath(path) == target:
            return None
        # Opening a pipe would block the guard.
        descriptor = os.open(target, flags | os.O_NONBLOCK, call.integer("mode") & 0o7777)
        try:
            os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
            return call.give(descriptor, close_on_exec=bool(flags & os.O_CLOEXEC))
        finally:
            os.close(descriptor)

    def _adjust(self, call: Call) -> int | None:
        path = call.path()
        target = self._shadow.prepare(path, "adjust", follow=call.action == "chmod")
        if self._shadow.holds(os.path.realpath(path)):
            return None
        if call.action == "chmod" and self._shadow.holds(target):
            Path(target).chmod(call.integer("mode") & 0o7777)
        return 0

    def _rename_or_link(self, call: Call) -> None:
        """Never leaves it to the kernel, since Landlock's first ABI refuses both from one folder to another."""
        old, new, flags = call.path("old_"), call.path(), call.integer("flags")
        if call.action == "link":
            if old.startswith("/proc/") and self._shadow.holds(os.path.realpath(old)):  # a file without a name
                source = old
            else:
                source = os.fspath(self._writable(old, "adjust"))
            target = self._writable(new, "create")
            libc.call("linkat", _AT_FDCWD, source, _AT_FDCWD, target, flags & _AT_SYMLINK_FOLLOW)
            return
        if self._shadow.staging in (old.rpartition("/")[0], new.rpartition("/")[0]):  # the hook is changing the tree
            paths = Path(old), Path(new)
            if not all(self._shadow.holds(os.path.realpath(path.parent)) for path in paths):
                raise self._refusal(new)
        else:
            paths = self._writable(old, "move"), self._writable(new, "move")
        if flags:
            libc.call("renameat2", _AT_FDCWD, paths[0], _AT_FDCWD, paths[1], flags)
        else:
            paths[0].rename(paths[1])

    def _change_entry(self, call: Call) -> None:
        path, mode = call.path(), call.integer("mode")
        if call.action == "mkdir":
            self._writable(path, "create").mkdir(mode & 0o777)
        elif call.action == "mknod":
            os.mknod(self._writable(path, "create"), mode)
        elif call.action == "symlink":
            os.symlink(call.text("target"), self._writable(path, "create"))  # noqa: PTH211  (Path would tidy the target)
        elif call.action == "truncate":
            os.truncate(self._writable(path, "write"), call.arguments["length"])
        elif call.action == "rmdir" or call.integer("flags") & _AT_REMOVEDIR:
            self._writable(path, "rmdir").rmdir()
        else:
            self._writable(path, "unlink").unlink()

    def _check_bind(self, call: Call) -> None:
        """Refuses a Unix socket outside the scratch folder, which only its own process could make elsewhere."""
        address = call.memory("address", call.integer("length"))
        name = os.fsdecode(address[2:].partition(b"\0")[0])
        is_path = name and int.from_bytes(address[:2], sys.byteorder) == socket.AF_UNIX
        if is_path and not self._shadow.holds(os.path.realpath(path := call.absolute(name))):
            raise self._refusal(path)
