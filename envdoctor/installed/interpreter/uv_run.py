"""The environment that `uv run` would give a job. uv makes or updates it first, so it may not be the one on disk."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from envdoctor.installed.interpreter.program import UnknownInterpreterError, ask, find_program, in_folder
from envdoctor.jobs.launch.start import Start, Wrapper
from envdoctor.jobs.launch.wrappers import options_of
from envdoctor.jobs.shell.words import is_known
from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.files import read_text

# With these the job gets an environment that is built for it, or packages that are chosen afresh.
_BUILDING = (
    "-w", "--with", "--with-editable", "--with-requirements", "--isolated", "-s", "--script", "--gui-script",
    "-U", "--upgrade", "-P", "--upgrade-package", "--upgrade-group", "--reinstall", "--reinstall-package",
)  # fmt: skip
# The options of `uv run` that `uv sync --check` lacks, or is given in its own way.
_NOT_FOR_SYNC = (
    "run", "--", "-m", "--module", "--env-file", "--no-env-file", "--exact", "--locked", "--frozen", "--offline",
    "--directory", "--no-build", "--no-python-downloads", "--no-install-workspace",
)  # fmt: skip
_QUIETLY = ("--offline", "--no-python-downloads")
_INLINE_METADATA = re.compile(r"(?m)^# /// script\s*$")

Options = dict[str, str | None]


def uv_environment(wrapper: Wrapper, start: Start, deadline: float) -> tuple[str, str | None]:
    """The folder that `uv run` puts first on PATH, and any doubt that the environment stays as it is."""
    options = dict(options_of(wrapper))
    # What is set further in, as by a script that uv starts, is nothing to uv.
    program = start.program if wrapper is start.wrappers[-1] and wrapper.source == start.source else ""
    start = replace(start, program=program, variables=wrapper.variables, folder=wrapper.folder)
    uv = find_program(wrapper.program, start)
    if uv is None or not is_known(start.folder, *wrapper.options):
        raise UnknownInterpreterError("`uv run` chooses the job's environment, and could not be asked which")
    for option in _BUILDING:
        if _is_given(option, options, start):
            raise UnknownInterpreterError(f"`uv run {option}` builds the job's environment when it starts")
    if _has_inline_metadata(start):
        raise UnknownInterpreterError(f"uv builds an environment from the metadata in {start.program}")
    folder = Path(in_folder(options.get("--project") or start.variables.get("UV_PROJECT", ""), start))
    if _pins_a_path(folder):
        raise UnknownInterpreterError("a .python-version file names the job's interpreter by its path")
    doubt = "uv gives the job the variables of a file" if _is_given("--env-file", options, start) else None

    project = None if _is_given("--no-project", options, start) else _project(folder)
    if project is None:
        request = options.get("-p") or options.get("--python") or start.variables.get("UV_PYTHON")
        question = [uv, "python", "find", "--no-project", *_QUIETLY, *(["--", request] if request else [])]
        if python := ask(question, str(folder), start.variables, deadline):
            return str(Path(in_folder(str(folder / python), start)).parent), doubt
        raise UnknownInterpreterError("the Python that `uv run` asks for is not installed yet")

    root = _workspace_root(project)
    active = start.variables.get("VIRTUAL_ENV") if "--active" in options else None
    environment = root / (active or start.variables.get("UV_PROJECT_ENVIRONMENT") or ".venv")
    scripts = environment / ("Scripts" if os.name == "nt" else "bin")
    if not scripts.is_dir():
        raise UnknownInterpreterError(f"`uv run` has yet to create {environment}")
    if _is_given("--no-sync", options, start):
        if _is_given("--python", options, start) or "-p" in options:
            doubt = doubt or "uv may replace the environment with one for the Python that is asked for"
        return str(scripts), doubt
    frozen = _is_given("--frozen", options, start)
    # Checking a lock can make uv run a project's build script, and a check runs nothing of the project's.
    can_check_lock = not frozen and root == project and _is_static(root)
    question = [uv, "sync", "--check", "--locked" if can_check_lock else "--frozen", *_sync_options(wrapper)]
    if ask(question, start.folder, start.variables, deadline) is None:
        raise UnknownInterpreterError(f"`uv run` may change {environment} first, which `uv sync` would do now")
    if not frozen and not can_check_lock:
        doubt = doubt or "uv may update uv.lock, and then the environment, before it starts the job"
    return str(scripts), doubt


def uv_project_environment(start: Start) -> Path | None:
    """Where a plain `uv run` keeps the environment of the project that it is started in."""
    project = _project(Path(in_folder("", start))) if is_known(start.folder) else None
    return project and _workspace_root(project) / start.variables.get("UV_PROJECT_ENVIRONMENT", ".venv")


def _is_given(option: str, options: Options, start: Start) -> bool:
    """Is it on the command line, or in the variable that stands for it?"""
    variable = f"UV_{option.lstrip('-').replace('-', '_').upper()}"
    return option in options or start.variables.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def _sync_options(wrapper: Wrapper) -> list[str]:
    words = [
        *_QUIETLY,
        "--no-build",
        "--no-install-workspace",
        *([] if "--exact" in wrapper.options else ["--inexact"]),
    ]
    for option, value in options_of(wrapper):
        if option not in _NOT_FOR_SYNC:
            words += [option] if value is None else [option, value]
    return words


def _has_inline_metadata(start: Start) -> bool:
    if not start.program.endswith(".py"):
        return False
    try:
        return "://" in start.program or bool(_INLINE_METADATA.search(read_text(in_folder(start.program, start))))
    except EnvdoctorError:
        return False


def _pins_a_path(folder: Path) -> bool:
    """uv would start that program to learn its version."""
    pins = (each / name for each in (folder, *folder.parents) for name in (".python-version", ".python-versions"))
    return any("/" in line.partition("#")[0] for pin in pins for line in _text(pin).splitlines())


def _project(folder: Path) -> Path | None:
    project = next((each for each in (folder, *folder.parents) if os.path.isfile(each / "pyproject.toml")), None)  # noqa: PTH113
    return None if project is None or _table(project, "tool", "uv").get("managed") is False else project


def _workspace_root(project: Path) -> Path:
    parent = _project(project.parent) if project.parent != project else None
    if parent is None or _table(project, "tool", "uv", "workspace"):
        return project
    workspace = _table(parent, "tool", "uv", "workspace")

    def lists(key: str) -> bool:
        patterns = workspace.get(key)
        return isinstance(patterns, list) and any(project.match(f"{parent / str(each)}") for each in patterns)

    return parent if lists("members") and not lists("exclude") else project


def _is_static(project: Path) -> bool:
    """Are the project's requirements written out, with no local package among them?"""
    local = re.search(r"\b(?:path|workspace)\s*=|file:|tool\.uv\.workspace", _text(project / "pyproject.toml"))
    table = _table(project, "project")
    return not local and "dynamic" not in table and ("version" in table or not _table(project, "build-system"))


def _text(path: Path) -> str:
    try:
        return read_text(str(path)) if os.path.isfile(path) else ""  # noqa: PTH113 - never raises
    except EnvdoctorError:
        return ""


def _table(project: Path, *keys: str) -> dict[str, Any]:
    try:
        table = msgspec.toml.decode(_text(project / "pyproject.toml"))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return {}
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}
