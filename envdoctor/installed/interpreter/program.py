"""Follows a program's name to the Python that runs it, through PATH, `#!` lines and version managers' shims."""

import os
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from envdoctor.jobs.launch.program_files import shebang
from envdoctor.jobs.launch.start import ProgramStart
from envdoctor.jobs.launch.wrappers import unwrap
from envdoctor.jobs.shell.evaluate import Command
from envdoctor.jobs.shell.words import is_known
from envdoctor.model.source import Source
from envdoctor.runtime.process import run_command

_QUERY_TIMEOUT_SECONDS = 30.0


class UnknownInterpreterError(Exception):
    """The job runs in an interpreter that does not exist yet, or that must not be started. The message says why."""


def is_python(program: str) -> bool:
    return re.fullmatch(r"(?:python|pypy)[\d.]*t?(?:\.exe)?", Path(program).name) is not None


def same_interpreter(first: str, second: str) -> bool:
    """Whether two paths are one interpreter. Virtual environments link to one binary, so the folders must match too."""
    same_folder = os.path.realpath(Path(first).parent) == os.path.realpath(Path(second).parent)
    return same_folder and os.path.realpath(first) == os.path.realpath(second)


def resolve_path(path: str, start: ProgramStart) -> str:
    """Returns the absolute form of a path that is relative to the folder in which the job starts."""
    return os.path.abspath(os.path.join(start.folder, os.path.expanduser(path)))  # noqa: PTH100, PTH111, PTH118


def relative_entries_moved(name: str, start: ProgramStart) -> bool:
    """Whether a file changes folder before the job starts, so that a relative entry of this variable means another."""
    entries = start.variables[name].split(os.pathsep) if start.variables.get(name) else []
    moved = start.source.kind != "command" and os.path.normpath(start.folder) != "."
    return moved and any(not entry.startswith(("/", "~", "$")) for entry in entries)


def find_program(program: str, start: ProgramStart) -> str | None:
    """Returns the file that the job's shell would start for this name."""
    if "\0" in program or not program:
        return None
    if "/" in program or os.sep in program:
        path = resolve_path(program, start)
        return path if program.endswith(".py") and os.path.isfile(path) else shutil.which(path)  # noqa: PTH113
    entries = start.variables.get("PATH", os.defpath).split(os.pathsep)
    folders = [resolve_path(entry, start) for entry in entries if "\0" not in entry]
    return shutil.which(program, path=os.pathsep.join(folders))


def shebang_command(path: str) -> Command | None:
    """Returns the command that a script's `#!` line starts, without any `env` in front of it."""
    if not (line := shebang(path)):
        return None
    command = Command([*line, path], Source("file", path), {})
    if Path(line[0]).name == "env" and (unwrapped := unwrap(command)):
        command = unwrapped[1]
    return command if command.words else None


def program_interpreter(path: str, start: ProgramStart, deadline: float, *, may_run_pyenv: bool) -> str | None:
    """Returns the Python that runs an executable, or None if it is not a Python program."""
    if may_run_pyenv and (real := _pyenv_shim_target(path, start, deadline)):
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
    # A file could name any script and call it python. Only a binary of that name, or what is on PATH, is trusted.
    is_untrusted_script = "/" in command.words[0] and shebang(python) and not _is_on_path(python, start)
    if command.variables or is_untrusted_script:
        raise UnknownInterpreterError(f"the first line of {path} sets up an interpreter of its own")
    return program_interpreter(python, start, deadline, may_run_pyenv=may_run_pyenv)


def query_tool(command: Sequence[str], folder: str, variables: Mapping[str, str], deadline: float) -> str | None:
    """Runs a tool such as uv or pyenv, and returns what it prints. Returns None if it fails or times out."""
    known = {name: value for name, value in variables.items() if is_known(value)}
    timeout = max(min(_QUERY_TIMEOUT_SECONDS, (deadline - time.monotonic()) / 2), 0.1)
    try:
        done = run_command(command, timeout, env=known, cwd=folder or None)
    except (OSError, ValueError):
        return None
    return os.fsdecode(done.stdout).strip() if done.returncode == 0 else None


def _is_on_path(python: str, start: ProgramStart) -> bool:
    return shutil.which(Path(python).name, path=start.typed_variables.get("PATH")) == python


def _is_shim(path: str) -> bool:
    return Path(path).parent.name == "shims"


def _pyenv_shim_target(path: str, start: ProgramStart, deadline: float) -> str | None:
    """Returns the executable that pyenv would run for a shim, or None if pyenv need not or cannot be asked.

    Several of pyenv's versions may be active at once, so its `torchrun` need not belong to its `python`.
    """
    if not _is_shim(path) or (is_python(path) and not start.folder):
        return None
    try:
        text = Path(path).read_text(errors="replace") if shebang(path) else ""
    except OSError:
        return None
    if not (pyenv := re.search(r'(?m)^exec "(.+/pyenv)" exec ', text)):
        return None
    variables = start.typed_variables | {"PYENV_ROOT": str(Path(path).parent.parent)}
    if real := query_tool([pyenv[1], "which", Path(path).name], start.folder, variables, deadline):
        return real
    raise UnknownInterpreterError(f"pyenv does not say which `{Path(path).name}` it would run")


def _python_beside(path: str) -> str | None:
    folder = Path(path).parent
    folders = [folder, folder.parent] if folder.name == "Scripts" else [folder]  # as conda has it on Windows
    search = os.pathsep.join(map(str, folders))
    return shutil.which("python", path=search) or shutil.which("python3", path=search)
