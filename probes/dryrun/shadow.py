"""A copy-on-write tree of the files, for where no overlay can be mounted. The hook and the keeper share it.

The shadow of /a/b is ROOT/a/b. It starts as a link to the real thing. Before a write, each folder on the way is
expanded into a folder of such links, and the file is copied. So the shadow can be read by any program, and deleting a
link deletes nothing. The job starts in the shadow of its working directory.

Paths are strings here, since every file operation of the job passes through.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from contextlib import contextmanager, suppress

# The hook patches these in `os`.
from posix import access, chmod, listdir, lstat, mkdir, readlink, rename, statvfs, symlink, utime
from posix import open as open_descriptor
from typing import Iterator, Literal, NamedTuple

# What a call does with a path.
Use = Literal["read", "enter", "create", "write", "overwrite", "adjust", "unlink", "rmdir", "move"]

_LINK_MARK = "/./"  # starts the target of a link to the real thing, which the job's own links do not
_UNWRITABLE_MARK = stat.S_ISVTX  # on the shadow of a folder that the real job could not write
_MAX_LINKS = 40
_KERNEL_FOLDERS = ("/proc", "/sys")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_MAX_ENTRIES_PREPARED = 1000
_MAX_BYTES_PREPARED = 2**16
_NOT_PREPARED = {"pyvenv.cfg", "conda-meta", "HEAD"}  # mark an environment or git's own folder


def use_of_open(flags: int) -> Use:
    if flags & os.O_TMPFILE == os.O_TMPFILE:
        return "enter"
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return "create"
    if flags & os.O_TRUNC:
        return "overwrite"
    return "write" if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) else "read"


class _Step(NamedTuple):
    named: str  # as the job knows it
    stored: str


class Shadow:
    """The shadow tree in one scratch folder."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self.root = f"{scratch}/writes/shadow"
        self.staging = f"{scratch}/writes/staging"

    def create(self, folder: str) -> str:
        """Makes the tree, and returns the shadow of the working directory.

        The top of that is copied at once, so that programs which are not redirected find plain files.
        """
        mkdir(self.staging)
        symlink(_LINK_MARK, self.root)
        waiting, entries = [top := self.prepare(folder, "enter")], 0
        for parent in waiting:
            for path in (f"{parent}/{name}" for name in listdir(parent)):
                if (entries := entries + 1) > _MAX_ENTRIES_PREPARED:
                    return top
                with suppress(OSError):
                    if (real := _real_target(path)) and self._copy_if_small(path, real):
                        waiting.append(path)
        return top

    def _copy_if_small(self, path: str, real: str) -> bool:
        """Returns whether it was a folder, and has been expanded."""
        status = lstat(real)
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_BYTES_PREPARED and access(real, os.W_OK):
            self._copy(path, with_content=True)
        if not stat.S_ISDIR(status.st_mode) or real == self._scratch or real in (*_KERNEL_FOLDERS, "/dev"):
            return False
        names = listdir(real)
        if len(names) > _MAX_ENTRIES_PREPARED or not _NOT_PREPARED.isdisjoint(names):
            return False
        self._expand(path)
        return True

    def holds(self, path: str) -> bool:
        """Whether the path is in the scratch folder, where all may be written."""
        return f"{path}/".startswith(f"{self._scratch}/")

    def prepare(self, path: str, use: Use, *, follow: bool = True) -> str:
        """Returns where a call on this absolute path must go. Raises the OSError that the real job would get.

        For a write, that is outside the scratch folder only for a device, a pipe or a file of the kernel.
        """
        follow = follow and use not in ("create", "unlink", "rmdir", "move")
        steps = self._resolve(path, follow=follow)
        named, stored = steps[-1]
        if use == "read" or (named == stored and (self.holds(stored) or stored.startswith(("/proc/", "/sys/")))):
            return stored
        try:
            mode: int | None = lstat(stored).st_mode
        except FileNotFoundError:
            if use not in ("create", "write", "overwrite", "move"):
                raise
            mode = None
            lstat(steps[-2].stored)
        if mode is not None and use == "create":
            raise _error(errno.EEXIST)
        if mode is not None and use in ("write", "overwrite"):
            if stat.S_ISDIR(mode):
                raise _error(errno.EISDIR)
            if not stat.S_ISREG(mode):
                return stored
            if not access(stored, os.W_OK):
                raise _refusal(stored)
        root = "" if self.holds(named) else self.root  # the job may have moved a link to its temporary folder
        for step in steps[:-1]:
            if self.holds(root + step.named):
                self._expand(root + step.named)
        shadow = root + named
        changes_folder = mode is None or use in ("unlink", "rmdir", "move")
        if changes_folder and lstat(shadow.rpartition("/")[0]).st_mode & _UNWRITABLE_MARK:
            raise _refusal(steps[-2].named or "/")
        if mode is not None and stat.S_ISDIR(mode) and use != "unlink":
            self._expand(shadow, recursive=use == "move")
        elif mode is not None and use in ("write", "overwrite", "adjust"):
            self._copy(shadow, with_content=use != "overwrite" and stat.S_ISREG(mode))
        return shadow

    def _resolve(self, path: str, *, follow: bool) -> list[_Step]:
        """Returns the steps from the root to the path, with the job's links followed."""
        steps, names, links = [_Step("", self.root)], path.split("/")[::-1], 0
        follow = follow or path.endswith("/")
        while names:
            name = names.pop()
            if name == "..":
                del steps[max(len(steps) - 1, 1) :]
            if name in ("", ".", ".."):
                continue
            named, stored = f"{steps[-1].named}/{name}", f"{steps[-1].stored}/{name}"
            if named in _KERNEL_FOLDERS:
                rest = "/".join([named, *reversed(names)])
                return [*steps, _Step(rest, rest)]
            if named == self.root:
                del steps[1:]
                continue
            if named == self._scratch:
                stored = named
            target = self._read_link(named, stored)
            if target.startswith(_LINK_MARK):
                stored = target[2:]
            elif target and (follow or names):
                if (links := links + 1) > _MAX_LINKS:
                    raise _error(errno.ELOOP)
                names += target.split("/")[::-1]
                del steps[1 if target.startswith("/") else len(steps) :]
                continue
            steps.append(_Step(named, stored))
        return steps

    def _read_link(self, named: str, stored: str) -> str:
        try:
            return readlink(stored)
        except FileNotFoundError:
            # A folder that cannot be written may hide entries from a listing, as /home and automounters do.
            with suppress(OSError):
                if stored != named and lstat(stored.rpartition("/")[0]).st_mode & _UNWRITABLE_MARK:
                    lstat(named)
                    symlink(_target_for(named), staged := self._staged())
                    rename(staged, stored)
                    return readlink(stored)
        except OSError:
            pass
        return ""

    def _expand(self, shadow: str, *, recursive: bool = False) -> None:
        with self._replacing(shadow) as real:
            if real:
                mkdir(staged := self._staged())
                with suppress(PermissionError):
                    for name in listdir(real):
                        symlink(_target_for(f"{real.rstrip('/')}/{name}"), f"{staged}/{name}")
                status = lstat(real)
                chmod(staged, status.st_mode & 0o777 | 0o700 | (0 if access(real, os.W_OK) else _UNWRITABLE_MARK))
                utime(staged, ns=(status.st_atime_ns, status.st_mtime_ns))
                _exchange(staged, shadow)
        for name in listdir(shadow) if recursive else ():
            if stat.S_ISDIR(lstat(_real_target(f"{shadow}/{name}") or f"{shadow}/{name}").st_mode):
                self._expand(f"{shadow}/{name}", recursive=True)

    def _copy(self, shadow: str, *, with_content: bool) -> None:
        with self._replacing(shadow) as real:
            if not real:
                return
            status, staged = lstat(real), self._staged()
            with _opened(staged, os.O_WRONLY | os.O_CREAT) as copy:
                if with_content:
                    with _opened(real, os.O_RDONLY) as source:
                        while os.sendfile(copy, source, None, 2**30):
                            pass
            chmod(staged, status.st_mode & 0o777 | (stat.S_IWUSR if access(real, os.W_OK) else 0))
            utime(staged, ns=(status.st_atime_ns, status.st_mtime_ns))
            rename(staged, shadow)

    @contextmanager
    def _replacing(self, shadow: str) -> Iterator[str | None]:
        """Yields what the shadow links to, under a lock that keeps ranks apart, or None if it has been replaced."""
        if not _real_target(shadow):
            yield None
            return
        with _opened(self.staging, os.O_RDONLY) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield _real_target(shadow)
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing would not do if another thread has forked

    def _staged(self) -> str:
        return f"{self.staging}/{os.urandom(8).hex()}"


def _real_target(shadow: str) -> str | None:
    with suppress(OSError):
        if (target := readlink(shadow)).startswith(_LINK_MARK):
            return target[2:]
    return None


def _target_for(real: str) -> str:
    """Returns the target of the link that stands for a real entry. A real link stays as it is."""
    with suppress(OSError):
        target = readlink(real)
        return target[2:] if target.startswith(_LINK_MARK) else target
    return "/." + real


def _exchange(folder: str, link: str) -> None:
    """Puts the folder in the link's place, in one step if possible, since another rank may be reading there."""
    with suppress(ImportError, AttributeError):
        import ctypes

        arguments = (_AT_FDCWD, os.fsencode(folder), _AT_FDCWD, os.fsencode(link), _RENAME_EXCHANGE)
        if ctypes.CDLL(None).renameat2(*arguments) == 0:
            return
    rename(link, f"{folder}.link")
    rename(folder, link)


@contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    descriptor = open_descriptor(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _refusal(real: str) -> OSError:
    with suppress(OSError):
        if statvfs(real).f_flag & os.ST_RDONLY:
            return _error(errno.EROFS)
    return _error(errno.EACCES)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
