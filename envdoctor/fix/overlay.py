"""A throwaway environment that is the inspected one with a plan carried out.

The new releases are installed into it, and all else is linked, except the files of what the plan replaces or removes.
Putting the new ones ahead on the path would not do: a removed package and stale metadata would still be found.
"""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from envdoctor.fix.files import files_of, recorded_files
from envdoctor.fix.uv import Uv
from envdoctor.installed.interpreter.find import Interpreter, find_interpreter, own_folders
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.plan import Plan


class Overlay(NamedTuple):
    python: str
    incoming: list[str]  # the files that the plan installs, relative to site-packages


def build_overlay(plan: Plan, executable: str, interpreter: Interpreter, folder: Path, uv: Uv) -> Overlay:
    uv.run("venv", "--no-project", "--no-config", "--python", executable, folder)
    python = find_interpreter(str(folder))
    site = next(path for pattern in ("lib/*/site-packages", "Lib/site-packages") for path in folder.glob(pattern))
    uv.install(python, plan.install, plan.index_url)  # before any link exists, so that nothing is written through one
    incoming = [os.path.relpath(path, site) for info in site.glob("*.dist-info") for path in recorded_files(info)]

    own = own_folders(interpreter)
    hidden = files_of([change.package for change in plan.changes], interpreter, own)
    touched = {parent for path in hidden for parent in path.parents}
    linked = [entry for entry in interpreter.path if entry in own or entry == interpreter.user_folder]
    try:
        for entry in linked:
            _link_contents(Path(entry), site, hidden, touched)
        if Path(interpreter.prefix, "conda-meta").is_dir():
            (folder / "conda-meta").symlink_to(Path(interpreter.prefix, "conda-meta"))
    except OSError as error:
        raise EnvdoctorError(f"cannot link the installed packages into {folder}: {error.strerror}") from None
    # Folders that a .pth file adds come with the link to that file. The system's are added here, with their own.
    inherited = [e for e in interpreter.path if e not in linked and Path(e).name in ("site-packages", "dist-packages")]
    (site / "~inherited.pth").write_text("".join(f"import site; site.addsitedir({entry!a})\n" for entry in inherited))
    return Overlay(python, incoming)


def _link_contents(source: Path, target: Path, hidden: Collection[Path], touched: Collection[Path]) -> None:
    """A folder is linked whole, unless it holds something hidden or is shared with a new release."""
    for path in sorted(source.iterdir()) if source.is_dir() else ():
        twin = target / path.name
        if path in hidden or path.name == "__pycache__" or twin.is_symlink() or twin.is_file():
            continue
        if path in touched or twin.is_dir():
            _link_contents(path, twin, hidden, touched)
        else:
            target.mkdir(parents=True, exist_ok=True)  # only now: an empty folder would be importable
            twin.symlink_to(path, path.is_dir())
