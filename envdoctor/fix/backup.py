"""Saves what is needed to go back: the very files, so that going back needs no index and restores local edits too."""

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

from envdoctor.fix.files import files_of
from envdoctor.fix.installed_packages import Holdings
from envdoctor.fix.restore import INSTALLED, MANIFEST, Locked, Refused, digest, distributions, locked, restore
from envdoctor.installed.interpreter.find import Interpreter, own_folders
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.plan import Plan

_SCRIPT = Path(__file__).with_name("restore.py")
_PAUSE_SECONDS = 0.5
# Told the command that goes back before anything changes, and None if fix was stopped and has gone back by itself.
Announce = Callable[[tuple[str, ...] | None], None]


def install_folder(interpreter: Interpreter) -> Path:
    """Raises where fix may not install."""
    if interpreter.externally_managed:
        raise EnvdoctorError("the system manages this Python, so --apply will not change it; use a virtual environment")
    folders = [Path(each) for each in own_folders(interpreter) if each != interpreter.user_folder]
    if not folders:
        raise EnvdoctorError(f"found no site-packages in {interpreter.prefix} to install into")
    if not all(map(_is_writable, folders)):
        raise EnvdoctorError(f"{folders[0]} is read-only, so --apply cannot change it; --verify needs no write access")
    return folders[0]


@contextmanager
def exclusively(site: Path, deadline: float, on_waiting: Callable[[str], None]) -> Iterator[None]:
    """Hold the environment's lock, waiting for it until the monotonic deadline."""
    with ExitStack() as stack:
        for attempt in count():
            try:
                stack.enter_context(locked(site))
                break
            except Locked as reason:
                if time.monotonic() > deadline:
                    raise EnvdoctorError(f"nothing was changed, because {reason}") from None
                if attempt == 0:
                    on_waiting(f"Waiting, because {reason}")
                time.sleep(_PAUSE_SECONDS)
            except OSError as error:
                raise EnvdoctorError(f"cannot lock {site}, so nothing was changed: {error.strerror}") from None
        yield


def _is_writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)  # root may write anywhere


def refuse_foreign_packages(plan: Plan, holdings: Holdings, interpreter: Interpreter) -> None:
    for name in (change.package for change in plan.changes if change.package in holdings.packages):
        origin, folder = holdings.environment.origins.get(name), holdings.packages[name].folder
        if origin and origin.kind == "conda":
            raise EnvdoctorError(f"{name} belongs to conda, so --apply will not overwrite it; run the plan's commands")
        if folder == interpreter.user_folder or folder not in own_folders(interpreter):
            raise EnvdoctorError(f"{name} is in {folder}, which --apply does not change; run the plan's commands")


def save(plan: Plan, incoming: list[str], interpreter: Interpreter) -> Path:
    """The folder that holds the files and the script that puts them back."""
    site = install_folder(interpreter)
    arriving = [Path(os.path.normpath(site / path)) for path in incoming]
    leaving = files_of([change.package for change in plan.changes], interpreter, own_folders(interpreter))
    saved = sorted({*leaving, *(path for path in arriving if path.is_file())})
    home, folder = platformdirs.user_state_path("envdoctor") / "undo", None
    try:
        home.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=home))
        (folder / "files").mkdir()
        for number, path in enumerate(saved):
            shutil.copy2(path, folder / "files" / str(number), follow_symlinks=False)
        manifest = {
            "site": str(site),
            "saved": list(map(str, saved)),
            "digests": list(map(digest, saved)),
            "incoming": list(map(str, arriving)),
            "distributions": distributions(site),
        }
        (folder / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
        shutil.copy(_SCRIPT, folder)
    except BaseException as error:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        if not isinstance(error, OSError):
            raise
        raise EnvdoctorError(f"cannot save the present packages in {home}, so nothing was changed: {error}") from None
    _renew_scripts(home)
    return folder


def _renew_scripts(home: Path) -> None:
    """Give earlier backups today's script, since this change is a later install that they must refuse to mix with."""
    for script in home.glob(f"*/{_SCRIPT.name}"):
        with suppress(OSError):
            if digest(script) != digest(_SCRIPT):
                Path(shutil.copy(_SCRIPT, script.with_suffix(".new"))).replace(script)


def record_installed(saved: Path) -> None:
    """Note the files as the install left them, so that going back can tell whether they have changed since."""
    try:
        incoming = json.loads((saved / MANIFEST).read_text(encoding="utf-8"))["incoming"]
        partial = saved / f"{INSTALLED}.partial"
        partial.write_text(json.dumps({path: digest(Path(path)) for path in incoming}), encoding="utf-8")
        partial.replace(saved / INSTALLED)
    except OSError as error:
        raise EnvdoctorError(f"cannot note the installed files in {saved}: {error.strerror}") from None


def go_back(saved: Path) -> None:
    """Restore the packages and drop the backup. It may be cut short at any point, and called again."""
    manifest = saved / MANIFEST
    try:
        if manifest.exists():
            restore(saved)
            manifest.unlink()  # first: restoring from a part of the copy would lose files
    except (OSError, Refused) as error:
        raise EnvdoctorError(f"could not restore the packages ({error}); run {saved / 'restore.py'}") from None
    shutil.rmtree(saved, ignore_errors=True)
