"""The files that belong to installed distributions."""

import csv
import importlib.metadata
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.packages import installed_copies


def files_of(names: Collection[str], interpreter: Interpreter, folders: Collection[str]) -> set[Path]:
    """Of every copy of these distributions in these folders."""
    copies = installed_copies(interpreter)
    infos = [Path(copy.info) for name in names for copy in copies.get(name, ()) if copy.folder in folders]
    return {path for info in infos for path in recorded_files(info)}


def recorded_files(info: Path) -> Iterator[Path]:
    read = importlib.metadata.PathDistribution(info).read_text
    if record := read("RECORD"):
        listed = [info.parent / row[0] for row in csv.reader(record.splitlines()) if row]
    elif record := read("installed-files.txt"):
        listed = [info / line for line in record.splitlines() if line]
    else:
        tops = (read("top_level.txt") or info.stem.partition("-")[0]).split()
        listed = [path for top in tops if top.isidentifier() for path in _below(info.parent / top)]
        listed += [info.parent / f"{top}.py" for top in tops if top.isidentifier()]
    paths = (Path(os.path.normpath(path)) for path in (*listed, info, *_below(info)))
    return (path for path in paths if path.is_file() or path.is_symlink())


def _below(folder: Path) -> Iterator[Path]:
    return folder.rglob("*") if folder.is_dir() else iter(())
