"""Chooses the interpreter to inspect and asks it about itself."""

import importlib.util
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import msgspec

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.versions import numbers
from envdoctor.runtime.process import Child

_IN_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python", "python3")
_ON_PATH = "python" if sys.platform == "win32" else "python3"  # which on Windows only opens the Store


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
        raise EnvdoctorError(f"--python {requested} {_why_unusable(os.path.expanduser(requested))}")  # noqa: PTH111
    if importlib.util.find_spec("torch"):
        return sys.executable
    candidates = filter(None, [os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), _ON_PATH])
    return next(filter(None, map(_executable, candidates)), sys.executable)


def _executable(name: str) -> str | None:
    path = os.path.expanduser(name)  # noqa: PTH111 - Path.expanduser raises for an unknown user
    inside = filter(os.path.isfile, (str(Path(path, each)) for each in _IN_FOLDER))
    found = next(filter(None, map(shutil.which, [*inside, path])), None)
    return str(Path(found).absolute()) if found else None


def _why_unusable(path: str) -> str:
    try:
        Path(path).stat()
    except FileNotFoundError:
        is_link = Path(path).is_symlink()
        return f"is a link to {os.path.realpath(path)}, which does not exist" if is_link else "does not exist"
    except OSError as error:
        return f"cannot be reached: {error.strerror}"
    return "is not an executable or an environment's folder"


def describe(executable: str, deadline: float) -> Interpreter:
    script = Path(__file__).with_name("describe_interpreter.py").read_text(encoding="utf-8")
    try:
        with Child([executable, "-c", script]) as child:
            answer = child.receive(deadline)
            if answer is None:
                raise EnvdoctorError(f"{executable} {_why_silent(child)}")
    except TimeoutError:
        raise EnvdoctorError(f"{executable} did not answer in time") from None
    except OSError as error:
        raise EnvdoctorError(f"cannot start {executable}: {error.strerror}") from None
    interpreter = msgspec.convert(answer, Interpreter)
    version = interpreter.markers["python_full_version"]
    if numbers(version) < (3, 8):
        raise EnvdoctorError(f"{executable} is Python {version}; envdoctor inspects 3.8 and newer")
    return interpreter


def _why_silent(child: Child) -> str:
    status, said = child.exit_status() or 0, child.last_stderr_line()
    if status < 0:
        return f"crashed as it started: {signal.strsignal(-status)}"
    if "in addpackage" in child.stderr_tail():
        return f"cannot start, since a .pth file in its site-packages is damaged: {said}"
    echoed = "sys.stdout" in said  # the script's last line
    return "did not run as a Python interpreter" + (f": {said}" if said and not echoed else "")


def own_folders(interpreter: Interpreter) -> list[str]:
    """Where the environment's installer puts packages. The rest of the path is inherited."""
    prefix, outside_venv = Path(interpreter.prefix), interpreter.prefix == interpreter.base_prefix

    def is_own(folder: str) -> bool:
        if folder == interpreter.user_folder:
            return outside_venv
        inner = Path(folder).relative_to(prefix).as_posix() if Path(folder).is_relative_to(prefix) else ""
        return bool(re.fullmatch(r"(?i)(local/)?lib(64)?/(\w+3\.\d+t?/)?(site|dist)-packages", inner))

    return list(filter(is_own, dict.fromkeys(interpreter.path)))
