"""From the name of a program to the Python that runs it: PATH, `#!` lines and version managers' shims."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from envdoctor.jobs.launch.command import shebang
from envdoctor.jobs.launch.start import Start
from envdoctor.jobs.launch.wrappers import unwrap
from envdoctor.jobs.shell.evaluate import Command
from envdoctor.jobs.shell.words import is_known
from envdoctor.model.source import Source

_ASKING_SECONDS = 30.0


class UnknownInterpreterError(Exception):
    """The job runs in an interpreter that does not exist yet, or that must not be started. The message says why."""


def is_python(program: str) -> bool:
    return re.fullmatch(r"(?:python|pypy)[\d.]*t?(?:\.exe)?", Path(program).name) is not None


def same_interpreter(one: str, other: str) -> bool:
    """Every virtual environment links to the same binary, so the folder has to be the same too."""
    first, second = ((os.path.realpath(Path(each).parent), os.path.realpath(each)) for each in (one, other))
    return first == second


def in_folder(path: str, start: Start) -> str:
    """A path as the job means it."""
    return os.path.abspath(os.path.join(start.folder, os.path.expanduser(path)))  # noqa: PTH100, PTH111, PTH118


def moved_away_from(name: str, start: Start) -> bool:
    """Has a file changed the folder, and with it the meaning of a relative entry in this search path?"""
    entries = start.variables[name].split(os.pathsep) if start.variables.get(name) else []
    moved = start.source.kind != "command" and os.path.normpath(start.folder) != "."
    return moved and any(not entry.startswith(("/", "~", "$")) for entry in entries)


def find_program(program: str, start: Start) -> str | None:
    """The file that the job's shell would start for this name."""
    if "\0" in program or not program:
        return None
    if "/" in program or os.sep in program:
        path = in_folder(program, start)
        return path if program.endswith(".py") and os.path.isfile(path) else shutil.which(path)  # noqa: PTH113
    folders = start.variables.get("PATH", os.defpath).split(os.pathsep)
    return shutil.which(program, path=os.pathsep.join(in_folder(each, start) for each in folders if "\0" not in each))


def shebang_command(path: str) -> Command | None:
    """What a script's `#!` line starts, past `env`."""
    if not (line := shebang(path)):
        return None
    command = Command([*line, path], Source("file", path), {})
    if Path(line[0]).name == "env" and (unwrapped := unwrap(command)):
        command = unwrapped[1]
    return command if command.words else None


def interpreter_of(path: str, start: Start, deadline: float, *, may_ask: bool) -> str | None:
    """The Python that runs an executable. None if it is no Python program. `may_ask`: pyenv may be started."""
    if may_ask and (real := _behind_pyenv_shim(path, start, deadline)):
        path = real
    if is_python(path):
        if _is_shim(path) and start.folder:
            raise UnknownInterpreterError(f"{path} is a shim, whose Python depends on the folder that the job runs in")
        return path
    command = shebang_command(path)
    if _is_shim(path) or (command is None and Path(path).parent.name == "Scripts"):
        return _python_beside(path)
    if command is None or not is_python(command.words[0]):
        return None
    python = find_program(command.words[0], start)
    if python is None:
        raise UnknownInterpreterError(f"{command.words[0]}, in the first line of {path}, does not exist")
    # A file could name any script and call it python. A binary of that name, or what is on PATH, is one.
    if command.variables or ("/" in command.words[0] and shebang(python) and not _is_on_path(python, start)):
        raise UnknownInterpreterError(f"the first line of {path} sets up an interpreter of its own")
    return interpreter_of(python, start, deadline, may_ask=may_ask)


def ask(command: Sequence[str], folder: str, variables: Mapping[str, str], deadline: float) -> str | None:
    """What a tool prints when it is asked a question. None if it fails, or does not answer in time."""
    known = {name: value for name, value in variables.items() if is_known(value)}
    seconds = max(min(_ASKING_SECONDS, (deadline - time.monotonic()) / 2), 0.1)
    try:
        done = subprocess.run(
            command, cwd=folder or None, env=known, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return os.fsdecode(done.stdout).strip() if done.returncode == 0 else None


def _is_on_path(python: str, start: Start) -> bool:
    return shutil.which(Path(python).name, path=start.typed_variables.get("PATH")) == python


def _is_shim(path: str) -> bool:
    return Path(path).parent.name == "shims"


def _behind_pyenv_shim(path: str, start: Start, deadline: float) -> str | None:
    """Several of pyenv's versions may be active at once, so its `torchrun` need not belong to its `python`."""
    if not _is_shim(path) or (is_python(path) and not start.folder):
        return None
    try:
        text = Path(path).read_text(errors="replace") if shebang(path) else ""
    except OSError:
        return None
    if not (pyenv := re.search(r'(?m)^exec "(.+/pyenv)" exec ', text)):
        return None
    variables = start.typed_variables | {"PYENV_ROOT": str(Path(path).parent.parent)}
    if real := ask([pyenv[1], "which", Path(path).name], start.folder, variables, deadline):
        return real
    raise UnknownInterpreterError(f"pyenv does not say which `{Path(path).name}` it would run")


def _python_beside(path: str) -> str | None:
    folder = Path(path).parent
    folders = [folder, folder.parent] if folder.name == "Scripts" else [folder]  # as conda has it on Windows
    search = os.pathsep.join(map(str, folders))
    return shutil.which("python", path=search) or shutil.which("python3", path=search)
