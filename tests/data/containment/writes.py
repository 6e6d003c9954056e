"""A job that changes files in every way, in the folders that it is given, and says what it then sees.

`writes.py WAYS FOLDER...`, where WAYS lists some of python, native and shell. `writes.py plant FOLDER...` makes them.
"""

# ruff: noqa: PTH103, PTH105, PTH207

import ctypes
import errno
import glob
import json
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)


def native(function, *arguments):
    result = getattr(libc, function)(*(os.fsencode(value) if isinstance(value, Path) else value for value in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), function)
    return result


def native_write(path, flags):
    native("write", descriptor := native("open", path, flags, 0o644), b"new", 3)
    native("close", descriptor)


def append(path):
    with path.open("a") as file:
        file.write("new")


def replace_folder(top):
    shutil.rmtree(top / "run")
    (top / "run/step-2").mkdir(parents=True)


def save_atomically(top):
    with tempfile.NamedTemporaryFile("w", dir=top, delete=False) as file:
        file.write("new")
    os.replace(file.name, top / "file")


def use_database(top):
    with sqlite3.connect(top / "runs.db") as database:
        database.execute("create table runs (loss)")
    tables = sqlite3.connect(top / "runs.db").execute("select name from sqlite_master").fetchall()
    (top / "runs.db").unlink()
    return tables


def import_written(top):
    (top / "modules").mkdir()
    (top / "modules/remote_code.py").write_text("VALUE = 7")
    sys.path.append(str(top / "modules"))
    sys.modules.pop("remote_code", None)
    return __import__("remote_code").VALUE, sys.path.pop()[-7:]


def enter_new_folder(top):
    before = Path.cwd()
    (top / "new").mkdir()
    os.chdir(top / "new")
    Path("../inner").write_text("new")
    os.chdir(before)


def move_and_remove(top):
    (top / "run").rename(top / "moved")
    (top / "moved/step-1/weights").write_text("new")
    shutil.copytree(top / "moved", top / "copy")
    shutil.rmtree(top / "moved")


def chmod_by_descriptor(top, chmod):
    with (top / "file").open() as file:
        chmod(file.fileno(), 0o600)


def shell(line):
    return lambda top: subprocess.run(["sh", "-ec", line, "sh", top]).returncode


ACTS = {
    "python": {
        "overwrite": lambda top: (top / "file").write_text("new"),
        "append": lambda top: append(top / "file"),
        "append-to-large": lambda top: append(top / "large"),
        "write-through-link": lambda top: (top / "link").write_text("new"),
        "create": lambda top: os.makedirs(top / "a/b") or (top / "a/b/c").touch(),
        "delete": lambda top: (top / "file").unlink(),
        "truncate": lambda top: os.truncate(top / "file", 1),
        "chmod": lambda top: (top / "file").chmod(0o600),
        "fchmod": lambda top: chmod_by_descriptor(top, os.chmod),
        "utime": lambda top: os.utime(top / "file", (5, 5)) or (top / "file").stat().st_mtime,
        "rename": lambda top: (top / "file").rename(top / "run/renamed") and None,
        "rename-folder": move_and_remove,
        "hard-link": lambda top: os.link(top / "file", top / "second") or append(top / "second"),
        "symlink": lambda top: (top / "second").symlink_to("file") or append(top / "second"),
        "rmtree": replace_folder,
        "atomic-save": save_atomically,
        "glob": lambda top: (top / "run/step-9").mkdir() or sorted(glob.glob("*/step-*", root_dir=top)),
        "sqlite": use_database,
        "import": import_written,
        "chdir": enter_new_folder,
        "missing-parent": lambda top: (top / "absent/file").write_text("new"),
        "exists": lambda top: (top / "run").mkdir(),
        "not-empty": lambda top: (top / "run").rmdir(),
        "is-a-folder": lambda top: (top / "run").write_text("new"),
        "below-a-file": lambda top: (top / "file/below").mkdir(),
    },
    "native": {
        "overwrite": lambda top: native_write(top / "large", os.O_WRONLY | os.O_TRUNC),
        "append": lambda top: native_write(top / "large", os.O_WRONLY | os.O_APPEND),
        "create": lambda top: native_write(top / "run/new", os.O_WRONLY | os.O_CREAT),
        "delete": lambda top: native("unlink", top / "file"),
        "truncate": lambda top: native("truncate", top / "large", 1),
        "chmod": lambda top: native("chmod", top / "large", 0o600),
        "fchmod": lambda top: chmod_by_descriptor(top, lambda *arguments: native("fchmod", *arguments)),
        "utime": lambda top: native("utimes", top / "large", None),
        "rename": lambda top: native("rename", top / "file", top / "run/renamed"),
    },
    "shell": {
        "log": shell('mkdir -p "$1/out/logs"; mkdir -p "$1/out/logs"; echo new > "$1/out/logs/train"'),
        "overwrite": shell('echo new > "$1/file"; echo new | tee -a "$1/large" > /dev/null'),
        "remove": shell('rm -rf "$1/run"'),
        "move": shell('mv "$1/file" "$1/moved"; cp "$1/large" "$1/copy"'),
        "chmod": shell('chmod 600 "$1/large"; touch "$1/large" "$1/touched"'),
    },
}


def plant(top):
    (top / "run/step-1").mkdir(parents=True)
    (top / "run/step-1/weights").write_text("old")
    (top / "file").write_text("old")
    (top / "large").write_text("old" * 30_000)
    (top / "link").symlink_to(top.absolute() / "file")


def seen(top):
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in folders + files):
            text = path.read_text() if path.is_file() else ""
            mode = path.stat().st_mode & 0o707 if path.is_file() else None
            found[str(path.relative_to(top))] = [path.is_symlink(), path.is_dir(), mode, len(text), text[-6:]]
    return found


def outcome(act, top):
    try:
        return [act(top), seen(top)]
    except OSError as error:
        return [errno.errorcode[error.errno], str(error).replace(repr(str(top))[1:-1], ""), seen(top)]


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    ways, *folders = sys.argv[1:]
    cases = {(way, name): act for way in ACTS for name, act in ACTS[way].items() if way in ways or ways == "plant"}
    results = [{} for _ in folders]
    for result, folder in zip(results, folders, strict=True):
        for (way, name), act in cases.items():
            top = Path(folder, f"{way}-{name}")
            result[top.name] = plant(top) if ways == "plant" else outcome(act, top)
    multiprocessing.Lock()  # in /dev/shm
    print("RESULT", json.dumps({"folders": results, "user": [os.getuid(), os.getgid()]}))
