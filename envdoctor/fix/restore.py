"""Restores the packages that `envdoctor fix --apply` changed. Run the copy of this script that is in the undo folder.

It needs only Python 3.8's standard library, since it must work when the environment does not. An undo folder has:

    manifest.json    `site`: the site-packages folder. `saved`: the backed-up paths. `incoming`: the paths that the plan
                     installs. `digests`: those of `saved`. `distributions`: the metadata folders before the install.
                     The last two are missing from the folders of envdoctor 0.1.0.
    files/N          The backup of the Nth saved path, counted from 0.
    installed.json   The digest of each incoming path, once the install has finished.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

MANIFEST = "manifest.json"
INSTALLED_DIGESTS = "installed.json"
_LOCK = ".envdoctor.lock"
_METADATA_SUFFIXES = (".dist-info", ".egg-info", ".egg-link")
_MAX_NAMED = 5


class UndoRefused(Exception):
    """The undo is not safe, so nothing has been changed."""


class EnvironmentLocked(UndoRefused):
    """Another process is changing the environment."""


@contextlib.contextmanager
def locked(site: Path) -> Iterator[None]:
    """Locks an environment against any other `fix --apply` or undo. Raises EnvironmentLocked if one holds the lock.

    The lock file is in the environment, where other users and other nodes see it too.
    """
    path = site / _LOCK
    with path.open("ab") as file:
        try:
            _lock(file.fileno())
            is_held = not os.path.samestat(os.fstat(file.fileno()), path.stat())  # its last holder removed it
        except OSError as error:
            is_held = error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # a file system without locks
        if is_held:
            raise EnvironmentLocked(f"another `envdoctor fix --apply` or undo is changing {site}")
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def digest(path: Path) -> str | None:
    """Returns a digest of a file's contents or of a link's target, or None if the path is neither."""
    if path.is_symlink():
        return f"link to {os.readlink(path)}"  # noqa: PTH115 - new in Python 3.9
    if not path.is_file():
        return None
    contents = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(2**20), b""):
            contents.update(block)
    return contents.hexdigest()


def metadata_folders(site: Path) -> list[str]:
    """Returns the names of the metadata folders, such as peft-0.11.1.dist-info."""
    return sorted(path.name for path in site.iterdir() if path.name.endswith(_METADATA_SUFFIXES))


def restore(folder: Path) -> None:
    """Restores an undo folder, even if the install or an earlier undo was interrupted. Raises UndoRefused."""
    manifest = _read_json(folder / MANIFEST)
    site = Path(manifest["site"])
    saved = [Path(path) for path in manifest["saved"]]
    incoming = [Path(path) for path in manifest["incoming"]]
    before = _verify_backup(folder, saved, manifest.get("digests"))
    _refuse_later_installs(site, [*saved, *incoming], manifest.get("distributions"))
    in_progress_marker = site / f".envdoctor.undoing-{folder.resolve().name}"
    if (folder / INSTALLED_DIGESTS).exists():  # otherwise the install was interrupted, and any file may be half written
        after = _read_json(folder / INSTALLED_DIGESTS)
        _refuse_changed_files(before, after, [*saved, *incoming])
        if not in_progress_marker.exists():
            _refuse_uninstalled(before, after)
    parents = {path.parent for path in (*saved, *incoming)}
    read_only = (parent for parent in parents if parent.is_dir() and not os.access(parent, os.W_OK))
    _refuse("these folders are read-only", read_only)

    in_progress_marker.touch()
    _remove_incoming(incoming, site)
    for number, path in enumerate(saved):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Never written in place: the file may be a hard link into the installer's cache.
        partial = path.with_name(".envdoctor.partial")
        partial.unlink(missing_ok=True)
        shutil.copy2(folder / "files" / str(number), partial, follow_symlinks=False)
        partial.replace(path)
    in_progress_marker.unlink()


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UndoRefused(f"the backup's {path.name} cannot be read ({error})") from None


def _verify_backup(folder: Path, saved: list[Path], expected: list[str] | None) -> dict[Path, str | None]:
    """Returns the digest of each saved file, and refuses if one is missing or differs from a recorded digest."""
    digests, damaged = {}, []
    for number, path in enumerate(saved):
        digests[path] = digest(folder / "files" / str(number))
        if digests[path] is None or (expected and digests[path] != expected[number]):
            damaged.append(path)
    _refuse("the backup of these files is missing or damaged", damaged)
    return digests


def _refuse_later_installs(site: Path, touched: list[Path], present_before: list[str] | None) -> None:
    """Refuses if another release of a changed package has been installed since, or something that requires one."""
    own = {part for path in touched for part in path.parts if part.endswith(_METADATA_SUFFIXES)}
    changed = {_project_name(name) for name in own}
    later = [name for name in metadata_folders(site) if name not in own and name not in (present_before or ())]
    other_releases = (name for name in later if _project_name(name) in changed)
    _refuse("these other releases were installed after the fix", other_releases)
    if present_before is not None:
        dependents = (name for name in later if not changed.isdisjoint(_requirement_names(site / name)))
        _refuse("these packages were installed after the fix, and require one that the undo would change", dependents)


def _project_name(metadata_folder: str) -> str:
    return _canonical(metadata_folder.rpartition(".")[0].partition("-")[0])


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _requirement_names(info: Path) -> list[str]:
    """Returns the projects that a distribution requires, apart from those of its extras."""
    with contextlib.suppress(OSError):
        metadata = (info / "METADATA").read_text(encoding="utf-8", errors="replace")
        return [_canonical(name) for name in re.findall(r"(?m)^Requires-Dist: *([\w.-]+)(?!.*\bextra *==)", metadata)]
    return []


def _refuse_changed_files(before: dict[Path, str | None], after: dict[str, str], touched: Iterable[Path]) -> None:
    """Refuses if a file is neither as fix found it nor as fix left it: the undo would lose its contents."""
    present = (path for path in set(touched) if path.suffix != ".pyc" and os.path.lexists(path))
    changed = (path for path in present if digest(path) not in (before.get(path, ""), after.get(str(path), "")))
    _refuse("these files were changed after the fix", changed)


def _refuse_uninstalled(before: dict[Path, str | None], after: dict[str, str]) -> None:
    """Refuses if a package that fix installed is gone, unless every saved file is already restored."""
    metadata = (Path(path) for path in after if after[path] and Path(path).name == "METADATA")
    gone = [path.parent.name for path in metadata if not path.exists()]
    if gone and any(digest(path) != before[path] for path in before if path.suffix != ".pyc"):
        _refuse("these packages were uninstalled after the fix", gone)


def _refuse(reason: str, culprits: Iterable[object]) -> None:
    """Raises UndoRefused if there are any culprits."""
    names = sorted(map(str, culprits))
    if names:
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        raise UndoRefused(f"{reason}: {', '.join(names[:_MAX_NAMED])}{more}")


def _remove_incoming(incoming: list[Path], site: Path) -> None:
    """Removes the files that the plan installed, their bytecode, and the folders that this leaves empty."""
    for path in incoming:
        for stale in (path, *path.parent.glob(f"__pycache__/{path.stem}.*.pyc")):
            if os.path.lexists(stale):
                stale.unlink()
    emptied = {parent for path in incoming for parent in path.parents if site in parent.parents}
    for parent in sorted(emptied, reverse=True):
        if parent.name.endswith(".dist-info"):
            shutil.rmtree(parent, ignore_errors=True)
        for empty in (parent / "__pycache__", parent):
            with contextlib.suppress(OSError):
                empty.rmdir()


def main() -> None:
    folder = Path(__file__).parent
    try:
        manifest = _read_json(folder / MANIFEST)
        site = Path(manifest["site"])
        if not site.is_dir():
            raise UndoRefused(f"{site} no longer exists")
        with locked(site):
            restore(folder)
    except UndoRefused as refusal:
        sys.exit(f"Nothing was changed, because {refusal}.")
    except OSError as error:
        sys.exit(f"The undo did not finish: {error}. Remove the cause, and run this again.")
    print("The packages that envdoctor fix --apply changed have been restored.")
    now = metadata_folders(site)
    differing = set(now).symmetric_difference(manifest.get("distributions", now))
    if others := sorted({_project_name(name) for name in differing}):
        print(f"These packages were changed by something else, and stay as they are now: {', '.join(others)}.")


if __name__ == "__main__":
    main()
