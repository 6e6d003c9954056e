"""The variables that a launch gives its job, which the check has to run with too."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from envdoctor.installed.interpreter.program import find_program, in_folder, is_python, moved_away_from, shebang_command
from envdoctor.jobs.launch.launchers import python_switches
from envdoctor.jobs.launch.start import Start
from envdoctor.jobs.shell.words import is_known
from envdoctor.libraries.table import Trait, modules_with

_NEVER_CHANGED = ("SLURM_", "ENVDOCTOR_", "XDG_", "TMPDIR")  # the scheduler's, and where envdoctor keeps its files
# Those that decide which code is loaded.
_LOADING = ("PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "LD_PRELOAD")
_STACK = (*modules_with(Trait.CORE), "numpy")


@contextmanager
def launch_variables(start: Start) -> Iterator[None]:
    """Gives this process, for a while, the variables of `env PYTHONPATH=src python -s train.py`."""
    wanted = _as_python_sees(start)
    names = [name for name in wanted.keys() | os.environ.keys() if not name.startswith(_NEVER_CHANGED)]
    changes = {name: wanted.get(name) for name in names if wanted.get(name) != os.environ.get(name)}
    changes = {name: value for name, value in changes.items() if is_known(value or "") and "\0" not in (value or "")}
    before = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield
    finally:
        _apply(before)


def changed_by_file(start: Start) -> str | None:
    """A doubt, if the job may load other code than the check, through a variable that the check cannot be given."""
    for name in _LOADING:
        value, typed = start.variables.get(name, ""), start.typed_variables.get(name, "")
        if name == "PYTHONPATH":
            before = set(typed.split(os.pathsep)) if is_known(typed) else set()
            after = set(value.split(os.pathsep)) - {"${PYTHONPATH}"}
            changed = after if moved_away_from(name, start) else before ^ after
            differs = any(_may_hold_libraries(entry, start) for entry in changed - {""})
        else:
            differs = value != typed or (not is_known(value) and value != os.environ.get(name))
        if differs:
            return f"the job is given another {name}"
    return None


def _may_hold_libraries(entry: str, start: Start) -> bool:
    if not is_known(entry):
        return True
    try:
        names = os.listdir(in_folder(entry, start))  # noqa: PTH208 - only names are wanted
    except (OSError, ValueError):
        return False
    packages = (os.path.join(in_folder(entry, start), name, "__init__.py") for name in _STACK)  # noqa: PTH118
    return any(name.endswith(".dist-info") for name in names) or any(map(os.path.isfile, packages))


def _as_python_sees(start: Start) -> dict[str, str]:
    variables, switches = dict(start.typed_variables), _switches(start)
    if entries := variables.get("PYTHONPATH"):
        typed = entries != os.environ.get("PYTHONPATH")
        listed = [each for each in entries.split(os.pathsep) if each != "${PYTHONPATH}"]
        # The check stays in its own folder, so relative entries are spelled out.
        if (typed or start.folder) and is_known(start.folder, *listed) and not moved_away_from("PYTHONPATH", start):
            variables["PYTHONPATH"] = os.pathsep.join(in_folder(each, start) for each in listed)
    if "E" in switches or "I" in switches:
        variables = {name: value for name, value in variables.items() if not name.startswith("PYTHON")}
    if "s" in switches or "I" in switches:
        variables["PYTHONNOUSERSITE"] = "1"
    if "P" in switches or "I" in switches:
        variables["PYTHONSAFEPATH"] = "1"
    return variables


def _switches(start: Start) -> str:
    """Python's own, on the command line or in the program's `#!` line."""
    if is_python(start.program):
        return python_switches(start.arguments)
    path = find_program(start.program, start) if is_known(start.program) else None
    command = shebang_command(path) if path else None
    return python_switches(command.words[1:]) if command and is_python(command.words[0]) else ""


def _apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
