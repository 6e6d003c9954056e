"""Finds the interpreter that a launch would run, without starting the launch.

A file that is handed in is data. So an interpreter that only a file names is never started, and the variables that a
file sets are never applied.

A "doubt" here is a clause that says why the job may run in another interpreter than the one that was found.
"""

import os
import re
import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from envdoctor.frameworks import COMMANDS
from envdoctor.installed.interpreter.find import find_interpreter
from envdoctor.installed.interpreter.program import (
    UnknownInterpreterError,
    find_program,
    is_python,
    program_interpreter,
    relative_entries_moved,
    same_interpreter,
)
from envdoctor.installed.interpreter.uv_run import uv_project_environment, uv_scripts_folder
from envdoctor.installed.interpreter.variables import variable_doubt
from envdoctor.jobs.launch.env_wrappers import ENVIRONMENT_MANAGERS, RUNS_ELSEWHERE, container_in
from envdoctor.jobs.launch.launchers import OTHER_TRAINERS, python_switches, reader_for
from envdoctor.jobs.launch.program_files import shebang
from envdoctor.jobs.launch.start import ProgramStart, Wrapper
from envdoctor.jobs.launch.wrappers import TRANSPARENT, parse_options
from envdoctor.jobs.shell.words import is_known
from envdoctor.model.errors import EnvdoctorError

_CONDA_ACTIVATION = re.compile(r"(?:conda|mamba|micromamba|source) activate (.+)")
_CONDA_SETUP = re.compile(r"eval .*|source .*(?:conda|mamba)\.sh")


class JobInterpreter(NamedTuple):
    """The interpreter to inspect for a launch, and how sure it is that the job runs in it."""

    # known: the job runs in it. guess: the job may run in it. unknown: there is none to inspect.
    certainty: Literal["known", "guess", "unknown"] = "known"
    python: str | None = None  # None for the default
    reason: str | None = None  # the doubt, if there is one

    @property
    def advice(self) -> str:
        return f"{self.reason}. Name the job's interpreter with --python"


def launch_interpreter(start: ProgramStart, deadline: float, *, is_command: bool = True) -> JobInterpreter:
    """Returns the interpreter to inspect. Raises EnvdoctorError if the job runs where envdoctor cannot look.

    `is_command` is false for a script that is handed in as a file, which is assumed to run in the default Python.
    """
    _refuse_other_environments(start)
    try:
        return _choose(start, deadline, is_command=is_command)
    except UnknownInterpreterError as error:
        return JobInterpreter("unknown", reason=str(error))


def _refuse_other_environments(start: ProgramStart) -> None:
    for wrapper in start.wrappers:
        if container := container_in([wrapper.name, *(word for word in wrapper.options if word.startswith("--"))]):
            raise EnvdoctorError(
                f"{container} starts the job in a container, whose packages envdoctor cannot see; "
                "run envdoctor inside the container, or name the environment with --python or --from"
            )
        if wrapper.name in ENVIRONMENT_MANAGERS and wrapper.source.kind == "command":
            raise EnvdoctorError(
                f"{wrapper.name} chooses the job's environment, which envdoctor cannot see; name it with --python"
            )


def _choose(start: ProgramStart, deadline: float, *, is_command: bool) -> JobInterpreter:
    doubts: list[str | None] = []
    for wrapper in start.wrappers:
        if wrapper.name == "uv" and wrapper.source.kind == "command" and not start.preparations:
            folder, doubt = uv_scripts_folder(wrapper, start, deadline)
            start = _with_first_on_path(start, folder, wrapper.variables.get("PATH", ""))
            doubts.append(doubt)
        else:
            doubts.append(_wrapper_doubt(wrapper, start, is_command=is_command))
    python, program_doubt = _program_python(start, deadline, is_command=is_command)
    doubts += [_preparation_doubt(start, python), variable_doubt(start)]
    if is_command and not is_known(start.folder):  # another folder may hold another script of the same name
        doubts.append("the folder in which the job starts is not known until it runs")
    doubts.append(program_doubt)

    if first_doubt := next(filter(None, doubts), None):
        return JobInterpreter("guess", python, first_doubt)
    if python is None and is_command and _is_missing_launcher(start):
        return JobInterpreter(reason=f"{start.program} is not on PATH")
    return JobInterpreter(python=python)


def _is_missing_launcher(start: ProgramStart) -> bool:
    return bool(reader_for(start.program)) and not find_program(start.program, start)


def _with_first_on_path(start: ProgramStart, folder: str, before: str) -> ProgramStart:
    """Puts a folder in front of what PATH was `before`. What was added to it later stays further in front."""

    def extended(variables: dict[str, str]) -> dict[str, str]:
        return variables | {"PATH": variables.get("PATH", "").replace(before, f"{folder}{os.pathsep}{before}", 1)}

    return replace(start, variables=extended(start.variables), typed_variables=extended(start.typed_variables))


def _wrapper_doubt(wrapper: Wrapper, start: ProgramStart, *, is_command: bool) -> str | None:
    """Returns a doubt if a wrapper such as srun or sudo may give the job another environment."""
    if wrapper.name in (*RUNS_ELSEWHERE, *ENVIRONMENT_MANAGERS, "uv"):
        reason = f"`{wrapper.name}` chooses the job's environment"
        venv = uv_project_environment(start) if wrapper.name == "uv" else None
        if venv and same_interpreter(str(venv / "bin" / "python"), find_interpreter(None)):
            return reason
        if is_command or (venv and venv.is_dir()):
            raise UnknownInterpreterError(reason)
        return reason
    if wrapper.name not in TRANSPARENT:
        return f"`{wrapper.name}` may give the job another environment"
    for option, value in parse_options(wrapper):
        if option.startswith("$"):
            return f"some options of `{wrapper.name}` are not known"
        if option == "--export" and "ALL" not in (value or "").upper().split(","):
            return f"`{wrapper.name} --export` gives the job other variables"
    return None


def _program_python(start: ProgramStart, deadline: float, *, is_command: bool) -> tuple[str | None, str | None]:
    """Returns the interpreter of the program itself, or None for the default, and any doubt about it."""
    program, name = start.program, Path(start.program).name
    if not program:
        return None, "envdoctor does not recognise the command as a launch"
    if not is_known(program):
        return None, "the program that starts the job is not known until it runs"
    if is_python(program) and "S" in python_switches(start.arguments):
        raise UnknownInterpreterError("`python -S` keeps the installed packages off Python's path")
    if not is_known(start.variables.get("PATH", "")) and "/" not in program:
        return None, f"the PATH that is searched for {program} is not known until the job runs"
    if "/" in program and not os.path.isabs(program) and not is_known(start.folder):  # noqa: PTH117 - never raises
        return None, f"{program} is relative to a folder that is not known until the job runs"
    if start.wrappers and start.wrappers[-1].name == "uv" and _uv_runs_python(start):
        start = replace(start, program="python")
    named_by_file = _is_named_by_file(start)
    if not is_command and not named_by_file:
        return None, None

    path = find_program(start.program, start)
    if path is None:
        return None, _not_found_doubt(start)
    python = program_interpreter(path, start, deadline, may_run_pyenv=not named_by_file)
    if python is None and program.endswith(".py"):
        if shebang(path):  # such as `#!/usr/bin/env -S uv run`
            raise UnknownInterpreterError(f"the first line of {program} lets another program choose the interpreter")
        if start.wrappers:
            return None, f"{program} has no `#!` line that names its interpreter"
        return None, None
    if python is None:
        return None, f"`{name}` decides which Python runs the job"
    if name == "torchrun" and (worker := start.variables.get("PYTHON_EXEC")):
        python = find_program(worker, start) if worker == start.typed_variables.get("PYTHON_EXEC") else None
        if python is None:
            raise UnknownInterpreterError("PYTHON_EXEC names another interpreter for torchrun's workers")
    if named_by_file:
        python = _trusted_equivalent(python, start)
    return python, _program_doubt(start, path, python, deadline)


def _is_named_by_file(start: ProgramStart) -> bool:
    """Whether a file picks the interpreter: by its path, by changing PATH, or through PYTHON_EXEC."""
    if start.source.kind == "command":
        return False
    changes_path = start.variables.get("PATH") != start.typed_variables.get("PATH") or relative_entries_moved(
        "PATH", start
    )
    return "/" in start.program or changes_path or "PYTHON_EXEC" in start.variables


def _uv_runs_python(start: ProgramStart) -> bool:
    return start.program.endswith(".py") or start.is_uv_module


def _not_found_doubt(start: ProgramStart) -> str | None:
    """Returns the doubt for a program that is not found. Raises EnvdoctorError if the command is sure to fail."""
    program = start.program
    if program.endswith(".py"):  # named without its interpreter, or run by `python` on the job's own machine
        return None if start.source.kind == "command" and not start.wrappers else f"{program} was not found"
    if "/" not in program:
        return None if reader_for(program) else f"`{program}` is not on PATH"
    runs_as_typed = not start.preparations and all(wrapper.name in TRANSPARENT for wrapper in start.wrappers)
    if start.source.kind == "command" and runs_as_typed:
        raise EnvdoctorError(f"{program}, which the launch command starts, is not an executable")
    return f"{program} does not exist on this machine"


def _trusted_equivalent(python: str, start: ProgramStart) -> str:
    """Returns the interpreter that a file names, but only if it is one that envdoctor would start anyway."""
    on_path = (shutil.which(name, path=start.typed_variables.get("PATH")) for name in ("python", "python3"))
    for trusted in filter(None, [find_interpreter(None), *on_path]):
        if same_interpreter(python, trusted):
            return trusted
    raise UnknownInterpreterError(
        f"{start.source} runs the job with {python}, and envdoctor does not start a program that only a file names"
    )


def _program_doubt(start: ProgramStart, path: str, python: str, deadline: float) -> str | None:
    """Returns a doubt if the program at `path`, which runs in `python`, may start the job in another interpreter."""
    name = Path(start.program).name
    if (worker := start.variables.get("PYTHON_EXEC")) and find_program(worker, start) != python:
        return "PYTHON_EXEC names another interpreter for torchrun's workers"
    is_console_script = Path(path).parent.name in ("bin", "shims", "Scripts") and not name.endswith(".py")
    if is_console_script and not reader_for(name) and name not in OTHER_TRAINERS:
        return f"`{name}` may run the job in an interpreter other than its own"
    if Path(path).parent.name == "shims" and Path(python).parent == Path(path).parent and not is_python(path):
        return f"{path} is a shim, which may lead to another interpreter"
    worker_launcher = COMMANDS[name].worker_launcher if name in COMMANDS else None
    if start.source.kind == "command" and worker_launcher and (launcher := find_program(worker_launcher, start)):
        workers = program_interpreter(launcher, start, deadline, may_run_pyenv=True)
        if workers and not same_interpreter(workers, python):
            return f"{name} may start its workers with {launcher}, which belongs to another environment"
    return None


def _preparation_doubt(start: ProgramStart, python: str | None) -> str | None:
    """Returns a doubt if an earlier command may change the environment. Activating the inspected one does not."""
    lines = list(start.preparations)
    if activated := [match[1] for line in lines if (match := _CONDA_ACTIVATION.fullmatch(line))]:
        prefix = Path(python or find_interpreter(None)).parent.parent
        if (prefix / "conda-meta").is_dir() and set(activated) <= {prefix.name, str(prefix)}:
            lines = [line for line in lines if not (_CONDA_ACTIVATION.fullmatch(line) or _CONDA_SETUP.fullmatch(line))]
    return f"`{lines[-1]}` may change the job's environment" if lines else None
