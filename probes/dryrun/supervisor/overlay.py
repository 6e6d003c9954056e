"""Builds the job's view of the files: all are read-only, below overlays that keep its writes in the scratch folder."""

from __future__ import annotations

import errno
import os
import shutil
import socket
import stat
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..peers import SERVICE_FOLDERS
from . import mounts

_ROOT = Path("/")
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"))
_NOT_FOR_FILES = {"autofs", "binfmt_misc", "devpts", "devtmpfs", "hugetlbfs", "mqueue", "nsfs", "rpc_pipefs"}
_MAX_ENTRIES_COVERED = 200
_MAX_BYTES_COPIED = 2**20
_MAX_FOLDERS_PREPARED = 300
# Without `volatile`, unmounting flushes the whole disk. Vendors' kernels before 5.11 know neither option.
_OPTIONS = (",userxattr,volatile", "")


class Overlay:
    """The mounts of one job. Make it in a new mount namespace."""

    def __init__(self, scratch: Path, real_root: int) -> None:
        self._scratch, self._real_root = scratch, real_root
        self._folder = Path.cwd()
        self._layers = scratch / "writes"
        self._view = self._layers / "root"
        self._mounts = mounts.read_mounts()
        self._above_mounts = {parent for point in self._mounts for parent in point.parents}
        self._on_the_way = {*self._above_mounts, *self._mounts}
        self._uppers: dict[Path, Path] = {}  # by the folder that each covers
        self._count = 0
        self.maps_all_ids = Path("/proc/self/uid_map").read_text().split()[2:] != ["1"]

    def enter(self, named: set[Path]) -> None:
        """Makes the view this process's root. Raises OSError if the job could not write its working directory.

        `named` has the folders in which the job is likely to work.
        """
        mounts.make_all_read_only(self._mounts)
        mounts.bind(self._scratch, self._scratch)
        mounts.set_writable(self._scratch, self._mount_of(self._scratch).options, writable=True)
        self._check_layers()
        self._view.mkdir()
        mounts.bind(_ROOT, self._view)
        mounts.exclude_from_binds(self._view)
        self._on_the_way |= {step for path in (self._folder, *named) for step in (path, *path.parents)}
        self._cover(_ROOT)
        self._copy_up_ahead(named)
        self._connect_services()
        mounts.bind(self._scratch, self._in_view(self._scratch), recursive=False)
        mounts.mount("proc", self._view / "proc")
        mounts.bind(Path("/proc/sys"), self._view / "proc/sys")
        os.chroot(self._view)
        self._view = _ROOT
        os.chdir(self._folder)
        if self.may_really(os.W_OK, self._folder) and not self.is_writable(self._folder):
            raise OSError(errno.EROFS, "no overlay can be mounted on the working directory")

    def may_really(self, access: int, path: Path) -> bool:
        """Whether the real job would have this access."""
        return os.access(path.relative_to(_ROOT), access, dir_fd=self._real_root)

    def _check_layers(self) -> None:
        """Keeps the layers in memory if the scratch folder cannot hold them, as on NFS or another overlay."""
        try:
            self._mount_overlay(empty := self._new_folder(), empty)
        except OSError:
            mounts.mount("tmpfs", self._layers)
            self._mount_overlay(empty := self._new_folder(), empty)

    def _cover(self, folder: Path) -> None:
        if folder in _KERNEL_FOLDERS or folder == self._scratch:
            return
        mount = self._mount_of(folder)
        holds_files = "rw" in mount.options and mount.file_system not in _NOT_FOR_FILES and folder != Path("/dev")
        with suppress(OSError):  # it stays read-only
            if folder in self._above_mounts:
                self._cover_around_mounts(folder, holds_files=holds_files)
            elif holds_files and folder.is_dir() and self.may_really(os.X_OK, folder):
                upper = self._mount_overlay(folder, self._in_view(folder), self._mode_for_owner(folder))
                # By descriptor, since the view may not show it.
                self._uppers[folder] = Path(f"/proc/self/fd/{os.open(upper, os.O_PATH)}")

    def _cover_around_mounts(self, folder: Path, *, holds_files: bool) -> None:
        """Covers each entry separately, since a user may not overlay a folder that has a mount below it."""
        children = {path for path in self._on_the_way if path.parent == folder != path}
        if holds_files and self.may_really(os.R_OK, folder):
            entries = list(folder.iterdir())
            is_small = len(entries) <= _MAX_ENTRIES_COVERED
            if is_small and self.may_really(os.W_OK, folder):
                self._rebuild(folder, entries)
            children.update(entry for entry in entries if is_small or self.may_really(os.W_OK, entry))
        for child in sorted(children):
            if not os.path.islink(child):  # noqa: PTH114  (Path's raises for a mount that cannot be read)
                self._cover(child)

    def _rebuild(self, folder: Path, entries: list[Path]) -> None:
        """Puts a writable folder with the same entries in this one's place."""
        copy = self._new_folder()
        mounts.bind(copy, self._in_view(folder))
        for entry in entries:
            target = self._in_view(entry)
            with suppress(OSError):
                status = entry.lstat()
                is_small_file = stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_BYTES_COPIED
                if stat.S_ISLNK(status.st_mode) or (is_small_file and self.may_really(os.R_OK | os.W_OK, entry)):
                    shutil.copy2(entry, target, follow_symlinks=False)
                    continue
                target.mkdir() if stat.S_ISDIR(status.st_mode) else target.touch()
                mounts.bind(entry, target)

    def _mount_overlay(self, lower: Path, target: Path, mode: int = 0o700) -> Path:
        upper, work = self._new_folder(), self._new_folder()
        upper.chmod(mode)
        # Descriptors stand for the paths, whose commas and colons would split the options.
        descriptors = [os.open(path, os.O_PATH) for path in (lower, upper, work)]
        layers = "lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir=/proc/self/fd/{}".format(*descriptors)
        try:
            with suppress(OSError):
                mounts.mount("overlay", target, layers + _OPTIONS[0])
                return upper
            mounts.mount("overlay", target, layers + _OPTIONS[1])
            return upper
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _connect_services(self) -> None:
        """Keeps users and this machine's own name resolvable. An overlay hides sockets, and there is no DNS."""
        for folder in map(Path, SERVICE_FOLDERS):
            with suppress(OSError):
                mounts.bind(folder, self._in_view(folder))
        with suppress(OSError):
            hosts, name = Path("/etc/hosts").resolve(), socket.gethostname()
            (copy := self._new_folder() / "hosts").write_bytes(f"127.0.0.1 {name}\n".encode() + _without(name, hosts))
            mounts.bind(copy, self._in_view(hosts))

    def _copy_up_ahead(self, named: set[Path]) -> None:
        """Copies up the folders that the job will hold open, since that cannot be done while it does."""
        tree = [self._folder]
        if self._is_foreign(self._folder):
            tree += (Path(folder) for folder, _, _ in islice(os.walk(self._folder), _MAX_FOLDERS_PREPARED))
        for folder in (*named, *tree):
            with suppress(OSError):
                self.copy_up(folder)

    def is_writable(self, path: Path) -> bool:
        """Whether the mounts allow a write, whatever the permissions say."""
        is_read_only = os.statvfs(self._in_view(path)).f_flag & os.ST_RDONLY
        return not is_read_only and not any(map(self._is_foreign, self._steps_in_overlay(path)))

    def is_made_read_only(self, path: Path) -> bool:
        """Whether the path is on a mount that is read-only in the view alone."""
        return bool(os.statvfs(path).f_flag & os.ST_RDONLY) and "rw" in self._mount_of(path).options

    def copy_up(self, path: Path) -> None:
        """Copies the path and its parents to the upper layer. The kernel will not if another user or group owns one."""
        steps = self._steps_in_overlay(path)
        first = next(filter(self._is_foreign, steps), None)
        if first is None:
            return
        top, parent = steps[0].parent, self._in_view(first.parent)
        parent.chmod(parent.stat().st_mode)  # has the kernel copy up as far as it can
        for step in steps[steps.index(first) :]:
            source, copy = self._in_view(step), self._uppers[top] / step.relative_to(top)
            if os.path.lexists(copy):
                continue
            copy.mkdir() if source.is_dir() else shutil.copyfile(source, copy)
            copy.chmod(self._mode_for_owner(step))
            os.utime(copy, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))
        mounts.drop_cached_names(self._in_view(top))

    def _steps_in_overlay(self, path: Path) -> list[Path]:
        """Returns the path and its parents below the top of their overlay, outermost first."""
        steps: list[Path] = []
        for step in (path, *path.parents):
            if step in self._uppers:
                return steps
            if step == self._scratch:
                break
            steps.insert(0, step)
        return []

    def _is_foreign(self, path: Path) -> bool:
        """Whether the namespace has no id for the file's owner or group."""
        if self.maps_all_ids:
            return False
        status = self._in_view(path).lstat()
        return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())

    def _mode_for_owner(self, path: Path) -> int:
        """Returns the mode with which a copy that the user owns allows just what the original does."""
        allowed = sum(access for access in (os.R_OK, os.W_OK, os.X_OK) if self.may_really(access, path))
        return stat.S_IMODE(self._in_view(path).stat().st_mode) & ~stat.S_IRWXU & ~stat.S_ISGID | allowed << 6

    def _mount_of(self, path: Path) -> mounts.Mount:
        return next(self._mounts[point] for point in (path, *path.parents) if point in self._mounts)

    def _in_view(self, path: Path) -> Path:
        return self._view / path.relative_to(_ROOT)

    def _new_folder(self) -> Path:
        self._count += 1
        (folder := self._layers / str(self._count)).mkdir()
        return folder


def _without(name: str, hosts: Path) -> bytes:
    """Returns the hosts file without the lines that give this name an address."""
    lines = hosts.read_bytes().splitlines(keepends=True)
    return b"".join(line for line in lines if name.encode() not in line.split() or b"localhost" in line.split())
