"""Clears the way for the job's system calls on files in the overlay, and reports those that only it refuses."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from pathlib import Path

from .overlay import Overlay
from .plan import report_change
from .seccomp import Call

_ON_AN_ENTRY = ("mkdir", "mknod", "symlink", "link", "rename", "rmdir", "unlink")  # the others follow a link
_OPEN_TO_THE_OWNER = ("chmod", "utime")


def prepare_call(overlay: Overlay, call: Call) -> int | None:
    """Returns None, to have the kernel carry the call out, or its result."""
    if call.action == "chown" and not overlay.maps_all_ids:  # the namespace has no id for the user's other groups
        return 0
    with suppress(OSError, RuntimeError):  # the kernel will find the same fault in the path
        for path, needs_permission in _changed_by(call):
            if (path.is_file() or path.is_dir()) and not overlay.is_writable(path):
                if needs_permission and not overlay.may_really(os.W_OK, path):
                    is_masked = call.action != "chdir" and overlay.is_made_read_only(path)
                    return -errno.EACCES if is_masked else None
                _copy_up(overlay, path, will_write=call.action != "chdir")
    return None


def _changed_by(call: Call) -> list[tuple[Path, bool]]:
    """Returns what the call changes, each with whether that takes the permission to write."""
    if call.action == "bind" or (path := Path(call.path())).parts[1:2] == ("proc",):
        return []
    if call.action not in _ON_AN_ENTRY:
        if not (path := path.resolve()).exists():
            return [(path.parent, True)] if call.action == "open" and call.integer("flags") & os.O_CREAT else []
        return [(path, call.action not in _OPEN_TO_THE_OWNER or path.stat().st_uid != os.geteuid())]
    exists, removes = os.path.lexists(path), call.action in ("rmdir", "unlink")
    if call.action != "rename" and exists != removes:
        return []
    changed = [(path.parent.resolve(), True)]
    if "old_path" in call.arguments:
        old = Path(call.path("old_"))
        folder = old.parent.resolve()
        changed += [(folder, True)] if call.action == "rename" else []
        changed += [] if old.is_symlink() else [(folder / old.name, False)]
    return changed


def _copy_up(overlay: Overlay, path: Path, *, will_write: bool) -> None:
    with suppress(OSError):
        overlay.copy_up(path)
    if will_write and not overlay.is_writable(path):
        report_change("files", f"a write to {path} was refused, since no overlay covers it")
