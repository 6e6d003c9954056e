"""Chooses the interpreter to inspect and asks it about itself."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import msgspec

from envdoctor.collect.child import Child
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.versions import numbers

_IN_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python", "python3")


class Interpreter(msgspec.Struct, frozen=True):
    path: tuple[str, ...]
    prefix: str
    externally_managed: bool
    user_site: bool
    glibc: str | None
    markers: dict[str, str]
    user_folder: str | None = None
    built_in: tuple[str, ...] = ()  # modules that no file can stand in for
    safe_path: bool = False  # is the script's folder kept off the path?
    standard_library: str = ""
    base_prefix: str = ""
    abi: str | None = None  # such as cpython-311
    abi_flags: str = ""


def find_interpreter(requested: str | None) -> str:
    """The executable's absolute path. Symlinks are kept: resolving one would leave its virtual environment."""
    if requested is not None:
        if found := _executable(requested):
            return found
        problem = "is not an executable or an environment's folder" if Path(requested).exists() else "does not exist"
        raise EnvdoctorError(f"--python {requested} {problem}")
    if importlib.util.find_spec("torch"):
        return sys.executable
    candidates = filter(None, [os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), "python3"])
    return next(filter(None, map(_executable, candidates)), sys.executable)


def _executable(name: str) -> str | None:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises for an unknown user
    inside = [str(path / each) for each in _IN_FOLDER if (path / each).is_file()]
    found = next(filter(None, map(shutil.which, [*inside, os.path.expanduser(name)])), None)  # noqa: PTH111
    return str(Path(found).absolute()) if found else None


def describe(executable: str, deadline: float) -> Interpreter:
    script = Path(__file__).with_name("describe_interpreter.py").read_text(encoding="utf-8")
    try:
        with Child([executable, "-c", script]) as child:
            answer = child.receive(deadline)
            if answer is None:
                said = child.last_line()
                said = "" if "sys.stdout" in said else said  # it only echoed the script
                raise EnvdoctorError(f"{executable} did not run as a Python interpreter" + (f": {said}" * bool(said)))
    except TimeoutError:
        raise EnvdoctorError(f"{executable} did not answer in time") from None
    except OSError as error:
        raise EnvdoctorError(f"cannot start {executable}: {error.strerror}") from None
    interpreter = msgspec.convert(answer, Interpreter)
    version = interpreter.markers["python_full_version"]
    if numbers(version) < (3, 8):
        raise EnvdoctorError(f"{executable} is Python {version}; envdoctor inspects 3.8 and newer")
    return interpreter
