"""Finds the environment that `uv run` would give a job. uv may first create or change the one on disk."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from envdoctor.installed.interpreter.program import UnknownInterpreterError, find_program, query_tool, resolve_path
from envdoctor.jobs.launch.start import ProgramStart, Wrapper
from envdoctor.jobs.launch.wrappers import parse_options
from envdoctor.jobs.shell.words import is_known
from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.files import read_text

# With these the job gets an environment that is built for it, or packages that are resolved again.
_BUILDS_ENVIRONMENT = (
    "-w", "--with", "--with-editable", "--with-requirements", "--isolated", "-s", "--script", "--gui-script",
    "-U", "--upgrade", "-P", "--upgrade-package", "--upgrade-group", "--reinstall", "--reinstall-package",
)  # fmt: skip
# The options of `uv run` that `uv sync --check` lacks, or is given in its own way.
_NOT_FOR_SYNC = (
    "run", "--", "-m", "--module", "--env-file", "--no-env-file", "--exact", "--locked", "--frozen", "--offline",
    "--directory", "--no-build", "--no-python-downloads", "--no-install-workspace",
)  # fmt: skip
_NO_DOWNLOADS = ("--offline", "--no-python-downloads")
_INLINE_METADATA = re.compile(r"(?m)^# /// script\s*$")

_UvOptions = dict[str, str | None]


def uv_scripts_folder(wrapper: Wrapper, start: ProgramStart, deadline: float) -> tuple[str, str | None]:
    """Returns the folder that `uv run` puts first on PATH, and any doubt that uv leaves the environment as it is.

    Raises UnknownInterpreterError if uv would create or change the environment, or cannot be asked.
    """
    options = dict(parse_options(wrapper))
    # uv does not see what is set further in, as by a script that it starts.
    program = start.program if wrapper is start.wrappers[-1] and wrapper.source == start.source else ""
    start = replace(start, program=program, variables=wrapper.variables, folder=wrapper.folder)
    uv = find_program(wrapper.program, start)
    if uv is None or not is_known(start.folder, *wrapper.options):
        raise UnknownInterpreterError("`uv run` chooses the job's environment, and envdoctor could not ask uv which")
    for option in _BUILDS_ENVIRONMENT:
        if _is_given(option, options, start):
            raise UnknownInterpreterError(f"`uv run {option}` builds the job's environment when it starts")
    if _has_inline_metadata(start):
        raise UnknownInterpreterError(f"uv builds an environment from the metadata in {start.program}")
    folder = Path(resolve_path(options.get("--project") or start.variables.get("UV_PROJECT", ""), start))
    if _pins_a_path(folder):
        raise UnknownInterpreterError("a .python-version file names the job's interpreter by its path")

    project = None if _is_given("--no-project", options, start) else _find_project(folder)
    if project is None:
        scripts, doubt = _python_folder(uv, folder, options, start, deadline), None
    else:
        scripts, doubt = _project_scripts_folder(uv, project, wrapper, start, deadline)
    if _is_given("--env-file", options, start):
        doubt = "`uv run --env-file` may give the job other variables"
    return str(scripts), doubt


def _python_folder(uv: str, folder: Path, options: _UvOptions, start: ProgramStart, deadline: float) -> Path:
    """Returns the folder of the Python that uv runs outside any project."""
    command = [uv, "python", "find", "--no-project", *_NO_DOWNLOADS]
    if request := options.get("-p") or options.get("--python") or start.variables.get("UV_PYTHON"):
        command += ["--", request]
    if python := query_tool(command, str(folder), start.variables, deadline):
        return Path(resolve_path(str(folder / python), start)).parent
    raise UnknownInterpreterError("the Python that `uv run` asks for is not installed yet")


def _project_scripts_folder(
    uv: str, project: Path, wrapper: Wrapper, start: ProgramStart, deadline: float
) -> tuple[Path, str | None]:
    """Returns the scripts folder of a project's environment, once uv has confirmed that it is in sync."""
    options, root = dict(parse_options(wrapper)), _workspace_root(project)
    active = start.variables.get("VIRTUAL_ENV") if "--active" in options else None
    environment = root / (active or start.variables.get("UV_PROJECT_ENVIRONMENT") or ".venv")
    scripts = environment / ("Scripts" if os.name == "nt" else "bin")
    if not scripts.is_dir():
        raise UnknownInterpreterError(f"`uv run` has yet to create {environment}")
    if _is_given("--no-sync", options, start):
        if _is_given("--python", options, start) or "-p" in options:
            return scripts, "uv may replace the environment with one for the requested Python"
        return scripts, None
    frozen = _is_given("--frozen", options, start)
    # Checking a lock can make uv run a project's build script, and a check runs nothing of the project's.
    can_check_lock = not frozen and root == project and _has_static_requirements(root)
    command = [uv, "sync", "--check", "--locked" if can_check_lock else "--frozen", *_sync_options(wrapper)]
    if query_tool(command, start.folder, start.variables, deadline) is None:
        raise UnknownInterpreterError(f"`uv run` may change {environment} before the job starts; run `uv sync` first")
    if frozen or can_check_lock:
        return scripts, None
    return scripts, "uv may update uv.lock, and then the environment, before it starts the job"


def uv_project_environment(start: ProgramStart) -> Path | None:
    """Returns where a plain `uv run` keeps the environment of the project that it is started in."""
    project = _find_project(Path(resolve_path("", start))) if is_known(start.folder) else None
    if project is None:
        return None
    return _workspace_root(project) / start.variables.get("UV_PROJECT_ENVIRONMENT", ".venv")


def _is_given(option: str, options: _UvOptions, start: ProgramStart) -> bool:
    """Whether an option is on the command line, or is set through its variable, as UV_NO_SYNC sets --no-sync."""
    variable = f"UV_{option.lstrip('-').replace('-', '_').upper()}"
    return option in options or start.variables.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def _sync_options(wrapper: Wrapper) -> list[str]:
    """Returns the options that make `uv sync --check` judge the environment as this `uv run` would."""
    words = [*_NO_DOWNLOADS, "--no-build", "--no-install-workspace"]
    if "--exact" not in wrapper.options:
        words.append("--inexact")
    for option, value in parse_options(wrapper):
        if option not in _NOT_FOR_SYNC:
            words += [option] if value is None else [option, value]
    return words


def _has_inline_metadata(start: ProgramStart) -> bool:
    """Whether the script declares its own dependencies, as in PEP 723. One that is given by its URL may."""
    if not start.program.endswith(".py"):
        return False
    try:
        return "://" in start.program or bool(_INLINE_METADATA.search(read_text(resolve_path(start.program, start))))
    except EnvdoctorError:
        return False


def _pins_a_path(folder: Path) -> bool:
    """Whether a .python-version file names a path. uv would start that program to learn its version."""
    pins = (parent / name for parent in (folder, *folder.parents) for name in (".python-version", ".python-versions"))
    return any("/" in line.partition("#")[0] for pin in pins for line in _text_or_empty(pin).splitlines())


def _find_project(folder: Path) -> Path | None:
    """Returns the nearest folder with a pyproject.toml, unless that tells uv not to manage the project."""
    for parent in (folder, *folder.parents):
        if os.path.isfile(parent / "pyproject.toml"):  # noqa: PTH113 - never raises
            return None if _pyproject_table(parent, "tool", "uv").get("managed") is False else parent
    return None


def _workspace_root(project: Path) -> Path:
    """Returns the root of the workspace of which the project is a member, or else the project itself."""
    parent = _find_project(project.parent) if project.parent != project else None
    if parent is None or _pyproject_table(project, "tool", "uv", "workspace"):
        return project
    workspace = _pyproject_table(parent, "tool", "uv", "workspace")

    def is_listed_in(key: str) -> bool:
        patterns = workspace.get(key)
        return isinstance(patterns, list) and any(project.match(f"{parent / str(glob)}") for glob in patterns)

    return parent if is_listed_in("members") and not is_listed_in("exclude") else project


def _has_static_requirements(project: Path) -> bool:
    """Whether the project's requirements are written out, with no local package among them."""
    local = re.search(r"\b(?:path|workspace)\s*=|file:|tool\.uv\.workspace", _text_or_empty(project / "pyproject.toml"))
    table = _pyproject_table(project, "project")
    return (
        not local and "dynamic" not in table and ("version" in table or not _pyproject_table(project, "build-system"))
    )


def _text_or_empty(path: Path) -> str:
    try:
        return read_text(str(path)) if os.path.isfile(path) else ""  # noqa: PTH113 - never raises
    except EnvdoctorError:
        return ""


def _pyproject_table(project: Path, *keys: str) -> dict[str, Any]:
    """Returns the table under these keys in the project's pyproject.toml. It is empty if it cannot be read."""
    try:
        table = msgspec.toml.decode(_text_or_empty(project / "pyproject.toml"))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return {}
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}
