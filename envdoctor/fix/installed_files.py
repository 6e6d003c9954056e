"""Lists the files that belong to installed distributions."""

import csv
import importlib.metadata
import os
from collections.abc import Iterator
from pathlib import Path

from envdoctor.installed.interpreter.find import Interpreter, install_folders
from envdoctor.installed.packages import installed_copies
from envdoctor.model.plan import Plan


def outgoing_files(plan: Plan, interpreter: Interpreter) -> set[Path]:
    """Returns the files of the packages that the plan replaces or removes: every copy in the environment's folders."""
    copies, folders = installed_copies(interpreter), install_folders(interpreter)
    outgoing = [copy for change in plan.changes for copy in copies.get(change.package, ()) if copy.folder in folders]
    return {path for copy in outgoing for path in distribution_files(Path(copy.dist_info))}


def distribution_files(info: Path) -> Iterator[Path]:
    """Yields the existing files of the distribution whose metadata folder is `info`."""
    read = importlib.metadata.PathDistribution(info).read_text
    if record := read("RECORD"):
        listed = [info.parent / row[0] for row in csv.reader(record.splitlines()) if row]
    elif record := read("installed-files.txt"):
        listed = [info / line for line in record.splitlines() if line]
    else:
        top_level = (read("top_level.txt") or info.stem.partition("-")[0]).split()
        modules = [name for name in top_level if name.isidentifier()]
        listed = [path for module in modules for path in _walk(info.parent / module)]
        listed += [info.parent / f"{module}.py" for module in modules]
    paths = (Path(os.path.normpath(path)) for path in (*listed, info, *_walk(info)))
    return (path for path in paths if path.is_file() or path.is_symlink())


def _walk(folder: Path) -> Iterator[Path]:
    return folder.rglob("*") if folder.is_dir() else iter(())
