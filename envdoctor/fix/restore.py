"""Puts back the packages that `envdoctor fix --apply` changed. Run the copy that lies beside the saved files.

It needs only Python 3.8's standard library, since it must work when the environment does not.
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

MANIFEST, INSTALLED = "manifest.json", "installed.json"
_LOCK = ".envdoctor.lock"
_METADATA = (".dist-info", ".egg-info", ".egg-link")
_MOST_NAMED = 5


class Refused(Exception):
    """Going back is not safe. Nothing has been changed."""


class Locked(Refused):
    """Another process is changing the environment."""


@contextlib.contextmanager
def locked(site: Path) -> Iterator[None]:
    """Keep every other `fix --apply` and undo out of an environment. Raises Locked if one is in it.

    The lock file lies in the environment, where other users and other nodes see it too.
    """
    path = site / _LOCK
    with path.open("ab") as file:
        try:
            _lock(file.fileno())
            is_held = not os.path.samestat(os.fstat(file.fileno()), path.stat())  # its last holder removed it
        except OSError as error:
            is_held = error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # a file system without locks
        if is_held:
            raise Locked(f"another `envdoctor fix --apply` or undo is changing {site}")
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
    """What identifies a file's contents or a link's target. None if there is neither."""
    if path.is_symlink():
        return f"link to {os.readlink(path)}"  # noqa: PTH115 - new in Python 3.9
    if not path.is_file():
        return None
    contents = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(2**20), b""):
            contents.update(block)
    return contents.hexdigest()


def distributions(site: Path) -> list[str]:
    """The names of the metadata folders, such as peft-0.11.1.dist-info."""
    return sorted(path.name for path in site.iterdir() if path.name.endswith(_METADATA))


def restore(folder: Path) -> None:
    """Go back, whatever part of the change was made and however often this was begun before. Raises Refused."""
    manifest = _read(folder / MANIFEST)
    site = Path(manifest["site"])
    saved, incoming = ([Path(path) for path in manifest[key]] for key in ("saved", "incoming"))
    before = _verified_backup(folder, saved, manifest.get("digests"))
    _refuse_later_installs(site, [*saved, *incoming], manifest.get("distributions"))
    begun = site / f".envdoctor.undoing-{folder.resolve().name}"
    if (folder / INSTALLED).exists():  # else the install was cut short, and any file may be half written
        after = _read(folder / INSTALLED)
        _refuse_changed_files(before, after, [*saved, *incoming])
        if not begun.exists():
            _refuse_uninstalled(before, after)
    parents = {path.parent for path in (*saved, *incoming)}
    _refuse("these folders are read-only", (each for each in parents if each.is_dir() and not os.access(each, os.W_OK)))

    begun.touch()
    _remove(incoming, site)
    for number, path in enumerate(saved):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Never written in place: the file may be a hard link into the installer's cache.
        partial = path.with_name(".envdoctor.partial")
        partial.unlink(missing_ok=True)
        shutil.copy2(folder / "files" / str(number), partial, follow_symlinks=False)
        partial.replace(path)
    begun.unlink()


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise Refused(f"the backup's {path.name} cannot be read ({error})") from None


def _verified_backup(folder: Path, saved: list[Path], expected: list[str] | None) -> dict[Path, str | None]:
    """The digest of each saved file. A backup that records none can only be checked for missing files."""
    found = [digest(folder / "files" / str(number)) for number in range(len(saved))]
    wrong = (path for at, path in enumerate(saved) if found[at] is None or (expected and found[at] != expected[at]))
    _refuse("the backup of these files is missing or damaged", wrong)
    return {path: found[at] for at, path in enumerate(saved)}


def _refuse_later_installs(site: Path, touched: list[Path], present_before: list[str] | None) -> None:
    """Refuse if another release of a changed package has been installed since, or something that requires one."""
    own = {part for path in touched for part in path.parts if part.endswith(_METADATA)}
    changed = {_project(name) for name in own}
    later = [name for name in distributions(site) if name not in own and name not in (present_before or ())]
    _refuse("another release has been installed since", (name for name in later if _project(name) in changed))
    if present_before is not None:
        dependents = (name for name in later if not changed.isdisjoint(_required_by(site / name)))
        _refuse("these were installed since, and require a package that would change", dependents)


def _project(metadata_folder: str) -> str:
    return _canonical(metadata_folder.rpartition(".")[0].partition("-")[0])


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _required_by(info: Path) -> list[str]:
    with contextlib.suppress(OSError):
        metadata = (info / "METADATA").read_text(encoding="utf-8", errors="replace")
        return [_canonical(name) for name in re.findall(r"(?m)^Requires-Dist: *([\w.-]+)(?!.*\bextra *==)", metadata)]
    return []


def _refuse_changed_files(before: dict[Path, str | None], after: dict[str, str], touched: Iterable[Path]) -> None:
    """Refuse if a file is neither as fix found it nor as fix left it: going back would lose it."""
    present = (path for path in set(touched) if path.suffix != ".pyc" and os.path.lexists(path))
    changed = (path for path in present if digest(path) not in (before.get(path, ""), after.get(str(path), "")))
    _refuse("these files have changed since", changed)


def _refuse_uninstalled(before: dict[Path, str | None], after: dict[str, str]) -> None:
    """Refuse if a package that fix installed is gone, unless all is back as it was."""
    metadata = (Path(path) for path in after if after[path] and Path(path).name == "METADATA")
    gone = [path.parent.name for path in metadata if not path.exists()]
    if gone and any(digest(path) != before[path] for path in before if path.suffix != ".pyc"):
        _refuse("these have been uninstalled since", gone)


def _refuse(reason: str, culprits: Iterable[object]) -> None:
    names = sorted(map(str, culprits))
    if names:
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        raise Refused(f"{reason}: {', '.join(names[:_MOST_NAMED])}{more}")


def _remove(incoming: list[Path], site: Path) -> None:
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
        manifest = _read(folder / MANIFEST)
        site = Path(manifest["site"])
        if not site.is_dir():
            raise Refused(f"{site} no longer exists")
        with locked(site):
            restore(folder)
    except Refused as refusal:
        sys.exit(f"Nothing was changed, because {refusal}.")
    except OSError as error:
        sys.exit(f"Going back did not finish: {error}. Remove the cause, and run this again.")
    print("The packages that envdoctor fix --apply changed are as they were before it.")
    now = distributions(site)
    if others := sorted({_project(name) for name in set(now).symmetric_difference(manifest.get("distributions", now))}):
        print(f"These were changed by something else, and stay as they are now: {', '.join(others)}.")


if __name__ == "__main__":
    main()
