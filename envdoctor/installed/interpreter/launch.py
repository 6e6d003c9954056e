"""The interpreter that a launch would run, found without starting the launch.

A file that is handed in is data. So an interpreter that only a file names is never started, and the variables that a
file sets are never applied.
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
    interpreter_of,
    is_python,
    moved_away_from,
    same_interpreter,
)
from envdoctor.installed.interpreter.uv_run import uv_environment, uv_project_environment
from envdoctor.installed.interpreter.variables import changed_by_file
from envdoctor.jobs.launch.command import shebang
from envdoctor.jobs.launch.env_wrappers import ENVIRONMENT_MANAGERS, RUNS_ELSEWHERE, container_in
from envdoctor.jobs.launch.launchers import OTHER_TRAINERS, python_switches, reader_for
from envdoctor.jobs.launch.start import Start, Wrapper
from envdoctor.jobs.launch.wrappers import TRANSPARENT, options_of
from envdoctor.jobs.shell.words import is_known
from envdoctor.model.errors import EnvdoctorError

_CONDA_ACTIVATION = re.compile(r"(?:conda|mamba|micromamba|source) activate (.+)")
_CONDA_SETUP = re.compile(r"eval .*|source .*(?:conda|mamba)\.sh")


class Choice(NamedTuple):
    """`known`: the job runs in this interpreter. `guess`: it may. `unknown`: there is none to inspect."""

    certainty: Literal["known", "guess", "unknown"] = "known"
    python: str | None = None  # None for the default
    reason: str | None = None  # for any doubt

    @property
    def advice(self) -> str:
        return f"{self.reason}. Name its interpreter with --python"


def launch_interpreter(start: Start, deadline: float, *, is_command: bool = True) -> Choice:
    """`is_command` is false for a script that is handed in as a file: it is taken to run in the default Python."""
    _refuse_other_environments(start)
    try:
        return _chosen(start, deadline, is_command)
    except UnknownInterpreterError as error:
        return Choice("unknown", reason=str(error))


def _refuse_other_environments(start: Start) -> None:
    for wrapper in start.wrappers:
        if container := container_in([wrapper.name, *(word for word in wrapper.options if word.startswith("--"))]):
            raise EnvdoctorError(
                f"{container} starts the job in a container, which this machine's Python says nothing about; "
                "run envdoctor inside it, or name the environment with --python or --from"
            )
        if wrapper.name in ENVIRONMENT_MANAGERS and wrapper.source.kind == "command":
            raise EnvdoctorError(
                f"{wrapper.name} chooses the job's environment, which envdoctor cannot see; name it with --python"
            )


def _chosen(start: Start, deadline: float, is_command: bool) -> Choice:
    doubts = []
    for wrapper in start.wrappers:
        if wrapper.name == "uv" and wrapper.source.kind == "command" and not start.preparations:
            folder, doubt = uv_environment(wrapper, start, deadline)
            start = _with_first_on_path(start, folder, wrapper.variables.get("PATH", ""))
            doubts += [doubt] if doubt else []
        elif doubt := _wrapper_doubt(wrapper, start, is_command):
            doubts.append(doubt)
    python, doubt = _interpreter(start, deadline, is_command)
    doubts += filter(None, [_preparation_doubt(start, python), changed_by_file(start)])
    if is_command and not is_known(start.folder):  # where a file of the script's name may be another
        doubts.append("the folder in which the job starts is decided as it runs")
    if python is None and is_command and not doubt and not doubts and _is_absent(start):
        return Choice(reason=f"{start.program} is not on PATH")
    if reason := next(filter(None, [*doubts, doubt]), None):
        return Choice("guess", python, reason)
    return Choice(python=python)


def _is_absent(start: Start) -> bool:
    return bool(reader_for(start.program)) and not find_program(start.program, start)


def _with_first_on_path(start: Start, folder: str, before: str) -> Start:
    """Puts a folder in front of what PATH was `before`. What was added to it later stays further in front."""

    def extended(variables: dict[str, str]) -> dict[str, str]:
        return variables | {"PATH": variables.get("PATH", "").replace(before, f"{folder}{os.pathsep}{before}", 1)}

    return replace(start, variables=extended(start.variables), typed_variables=extended(start.typed_variables))


def _wrapper_doubt(wrapper: Wrapper, start: Start, is_command: bool) -> str | None:
    if wrapper.name in (*RUNS_ELSEWHERE, *ENVIRONMENT_MANAGERS, "uv"):
        reason = f"`{wrapper.name}` chooses the job's environment"
        own = uv_project_environment(start) if wrapper.name == "uv" else None
        in_default = own and same_interpreter(str(own / "bin" / "python"), find_interpreter(None))
        if (is_command or (own and own.is_dir())) and not in_default:
            raise UnknownInterpreterError(reason)
        return reason
    if wrapper.name not in TRANSPARENT:
        return f"`{wrapper.name}` may give the job another environment"
    for option, value in options_of(wrapper):
        if option.startswith("$"):
            return f"some options of `{wrapper.name}` are not known"
        if option == "--export" and "ALL" not in (value or "").upper().split(","):
            return f"`{wrapper.name} --export` gives the job other variables"
    return None


def _interpreter(start: Start, deadline: float, is_command: bool) -> tuple[str | None, str | None]:
    """The interpreter of the program itself, and any doubt about it."""
    program, name = start.program, Path(start.program).name
    if not program or not is_known(program):
        return (
            None,
            "the program that starts the job is decided as it runs"
            if program
            else "the command is no launch that envdoctor knows",
        )
    if is_python(program) and "S" in python_switches(start.arguments):
        raise UnknownInterpreterError("`python -S` leaves the installed packages off its path")
    if not is_known(start.variables.get("PATH", "")) and "/" not in program:
        return None, f"the PATH on which {program} is looked for is not known"
    if "/" in program and not os.path.isabs(program) and not is_known(start.folder):  # noqa: PTH117 - never raises
        return None, f"the folder in which {program} is looked for is not known"
    if start.wrappers and start.wrappers[-1].name == "uv" and _uv_runs_python(start):
        start = replace(start, program="python")
    typed_path = start.typed_variables.get("PATH")
    other_path = start.variables.get("PATH") != typed_path or moved_away_from("PATH", start)
    by_file = start.source.kind != "command" and ("/" in program or other_path or "PYTHON_EXEC" in start.variables)
    if not is_command and not by_file:
        return None, None

    path = find_program(start.program, start)
    if path is None:
        return None, _why_not_found(start)
    python = interpreter_of(path, start, deadline, may_ask=not by_file)
    if python is None and program.endswith(".py"):
        if shebang(path):  # such as `#!/usr/bin/env -S uv run`
            raise UnknownInterpreterError(f"the first line of {program} has another program choose its interpreter")
        return None, f"{program} names no interpreter" if start.wrappers else None
    if python is None:
        return None, f"`{name}` decides which Python runs the job"
    if name == "torchrun" and (worker := start.variables.get("PYTHON_EXEC")):
        python = find_program(worker, start) if worker == start.typed_variables.get("PYTHON_EXEC") else None
        if python is None:
            raise UnknownInterpreterError("PYTHON_EXEC names another interpreter for torchrun's workers")
    if by_file:
        python = _already_trusted(python, start)
    return python, _program_doubt(start, path, python, deadline)


def _uv_runs_python(start: Start) -> bool:
    return start.program.endswith(".py") or not {"-m", "--module"}.isdisjoint(start.wrappers[-1].options)


def _why_not_found(start: Start) -> str | None:
    program = start.program
    if program.endswith(".py"):  # named without its interpreter, or run by `python` on the job's own machine
        return None if start.source.kind == "command" and not start.wrappers else f"{program} was not found"
    if "/" not in program:
        return None if reader_for(program) else f"`{program}` is not on PATH"
    if (
        start.source.kind == "command"
        and not start.preparations
        and {each.name for each in start.wrappers} <= TRANSPARENT
    ):
        raise EnvdoctorError(f"{program}, which the launch command starts, is not an executable")
    return f"{program} does not exist here"


def _already_trusted(python: str, start: Start) -> str:
    """An interpreter that a file names is inspected only if it is one that envdoctor would start anyway."""
    on_path = (shutil.which(name, path=start.typed_variables.get("PATH")) for name in ("python", "python3"))
    for trusted in filter(None, [find_interpreter(None), *on_path]):
        if same_interpreter(python, trusted):
            return trusted
    raise UnknownInterpreterError(
        f"{start.source} runs the job with {python}, and envdoctor starts nothing that a file names"
    )


def _program_doubt(start: Start, path: str, python: str, deadline: float) -> str | None:
    name = Path(start.program).name
    if (worker := start.variables.get("PYTHON_EXEC")) and find_program(worker, start) != python:
        return "PYTHON_EXEC names another interpreter for torchrun's workers"
    installed = Path(path).parent.name in ("bin", "shims", "Scripts") and not name.endswith(".py")
    if installed and not reader_for(name) and name not in OTHER_TRAINERS:
        return f"`{name}` may run the job in another interpreter than its own"
    if Path(path).parent.name == "shims" and Path(python).parent == Path(path).parent and not is_python(path):
        return f"{path} is a shim, which may lead to another interpreter"
    worker_launcher = COMMANDS[name].worker_launcher if name in COMMANDS else None
    if start.source.kind == "command" and worker_launcher and (launcher := find_program(worker_launcher, start)):
        workers = interpreter_of(launcher, start, deadline, may_ask=True)
        if workers and not same_interpreter(workers, python):
            return f"{name} may start its workers with {launcher}, of another environment"
    return None


def _preparation_doubt(start: Start, python: str | None) -> str | None:
    lines = list(start.preparations)
    if activated := [match[1] for line in lines if (match := _CONDA_ACTIVATION.fullmatch(line))]:
        prefix = Path(python or find_interpreter(None)).parent.parent
        if (prefix / "conda-meta").is_dir() and set(activated) <= {prefix.name, str(prefix)}:
            lines = [line for line in lines if not (_CONDA_ACTIVATION.fullmatch(line) or _CONDA_SETUP.fullmatch(line))]
    return f"`{lines[-1]}` may change the job's environment" if lines else None
