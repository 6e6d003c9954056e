"""Locks an environment for `--apply`, and backs up the files that a plan replaces into an undo folder.

The files themselves are copied, so that an undo needs no index and restores local edits too.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import platformdirs

from envdoctor.fix.installed_files import outgoing_files
from envdoctor.fix.installed_packages import InstalledPackages
from envdoctor.fix.restore import (
    INSTALLED_DIGESTS,
    MANIFEST,
    EnvironmentLocked,
    UndoRefused,
    digest,
    locked,
    metadata_folders,
    restore,
)
from envdoctor.installed.interpreter.find import Interpreter, install_folders
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.plan import Plan

_SCRIPT = Path(__file__).with_name("restore.py")
_LOCK_POLL_SECONDS = 0.5
# Is called with the undo command before anything changes, and with None if fix was interrupted and has rolled back.
AnnounceUndo = Callable[[tuple[str, ...] | None], None]


def install_folder(interpreter: Interpreter) -> Path:
    """Returns the site-packages folder to install into, and raises if `--apply` may not change it."""
    if interpreter.externally_managed:
        raise EnvdoctorError("the system manages this Python, so --apply will not change it; use a virtual environment")
    folders = [Path(folder) for folder in install_folders(interpreter) if folder != interpreter.user_folder]
    if not folders:
        raise EnvdoctorError(f"found no site-packages in {interpreter.prefix} to install into")
    if not all(map(_is_writable, folders)):
        raise EnvdoctorError(f"{folders[0]} is read-only, so --apply cannot change it; --verify needs no write access")
    return folders[0]


@contextmanager
def wait_for_lock(site: Path, deadline: float, on_waiting: Callable[[str], None]) -> Iterator[None]:
    """Holds the environment's lock during the block. It waits for the lock until the monotonic deadline."""
    with ExitStack() as stack:
        for attempt in count():
            try:
                stack.enter_context(locked(site))
                break
            except EnvironmentLocked as reason:
                if time.monotonic() > deadline:
                    raise EnvdoctorError(f"nothing was changed, because {reason}") from None
                if attempt == 0:
                    on_waiting(f"Waiting, because {reason}")
                time.sleep(_LOCK_POLL_SECONDS)
            except OSError as error:
                raise EnvdoctorError(f"cannot lock {site}, so nothing was changed: {error.strerror}") from None
        yield


def _is_writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)  # root may write anywhere


def refuse_foreign_packages(plan: Plan, installed: InstalledPackages, interpreter: Interpreter) -> None:
    """Raises if the plan changes a package that belongs to conda, or lies outside the environment."""
    advice = "run the plan's commands yourself"
    for name in (change.package for change in plan.changes if change.package in installed.packages):
        origin, folder = installed.environment.origins.get(name), installed.packages[name].folder
        if origin and origin.kind == "conda":
            raise EnvdoctorError(f"{name} belongs to conda, so --apply will not overwrite it; {advice}")
        if folder == interpreter.user_folder or folder not in install_folders(interpreter):
            raise EnvdoctorError(f"{name} is in {folder}, which --apply does not change; {advice}")


def create(plan: Plan, incoming: list[str], interpreter: Interpreter) -> Path:
    """Creates an undo folder, with the files that the plan will replace and the script that restores them.

    `incoming` are the files that the plan installs, relative to site-packages.
    """
    site = install_folder(interpreter)
    incoming_paths = [Path(os.path.normpath(site / path)) for path in incoming]
    overwritten = [path for path in incoming_paths if path.is_file()]
    saved = sorted({*outgoing_files(plan, interpreter), *overwritten})
    undo_root = platformdirs.user_state_path("envdoctor") / "undo"
    folder = None
    try:
        undo_root.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=undo_root))
        (folder / "files").mkdir()
        for number, path in enumerate(saved):
            shutil.copy2(path, folder / "files" / str(number), follow_symlinks=False)
        manifest = {
            "site": str(site),
            "saved": list(map(str, saved)),
            "digests": list(map(digest, saved)),
            "incoming": list(map(str, incoming_paths)),
            "distributions": metadata_folders(site),
        }
        (folder / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
        shutil.copy(_SCRIPT, folder)
    except BaseException as error:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        if not isinstance(error, OSError):
            raise
        raise EnvdoctorError(f"cannot back up the packages to {undo_root}, so nothing was changed: {error}") from None
    _update_scripts(undo_root)
    return folder


def undo_command(python: str, folder: Path) -> tuple[str, ...]:
    """Returns the command that restores an undo folder. It loads nothing from site-packages, which may be broken."""
    return python, "-I", "-S", str(folder / _SCRIPT.name)


def _update_scripts(undo_root: Path) -> None:
    """Gives earlier undo folders the current script, which refuses to undo past a later install such as this one."""
    for script in undo_root.glob(f"*/{_SCRIPT.name}"):
        with suppress(OSError):
            if digest(script) != digest(_SCRIPT):
                Path(shutil.copy(_SCRIPT, script.with_suffix(".new"))).replace(script)


def record_installed(folder: Path) -> None:
    """Records the digests of the newly installed files, so that an undo can tell whether they have changed since."""
    try:
        incoming = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))["incoming"]
        partial = folder / f"{INSTALLED_DIGESTS}.partial"
        partial.write_text(json.dumps({path: digest(Path(path)) for path in incoming}), encoding="utf-8")
        partial.replace(folder / INSTALLED_DIGESTS)
    except OSError as error:
        raise EnvdoctorError(f"cannot record the installed files in {folder}: {error.strerror}") from None


def roll_back(folder: Path) -> None:
    """Restores the packages and deletes the undo folder. It can be interrupted at any point, and called again."""
    manifest = folder / MANIFEST
    try:
        if manifest.exists():
            restore(folder)
            manifest.unlink()  # before the rest, since restoring from a half-deleted backup would lose files
    except (OSError, UndoRefused) as error:
        script = folder / _SCRIPT.name
        raise EnvdoctorError(f"could not roll back ({error}); remove the cause, then run python {script}") from None
    shutil.rmtree(folder, ignore_errors=True)
