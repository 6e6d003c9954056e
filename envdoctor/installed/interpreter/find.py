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

_EXECUTABLES_IN_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python", "python3")
_DEFAULT_COMMAND = "python" if sys.platform == "win32" else "python3"  # on Windows, python3 only opens the Store


class Interpreter(msgspec.Struct, frozen=True):
    """What the inspected Python says about itself."""

    path: tuple[str, ...]  # sys.path, without the script's folder
    prefix: str
    externally_managed: bool
    user_site: bool  # whether `user_folder` is on the path
    glibc: str | None
    markers: dict[str, str]  # the environment markers of PEP 508
    user_folder: str | None = None  # the user site-packages
    built_in: tuple[str, ...] = ()  # modules that no file can shadow
    safe_path: bool = False  # whether the script's folder is kept off the path
    standard_library: str = ""
    base_prefix: str = ""
    abi: str | None = None  # such as cpython-311
    abi_flags: str = ""


def find_interpreter(requested: str | None, *, option: str | None = "--python") -> str:
    """Returns the absolute path of the requested Python, or of the default one.

    `requested` is an executable or an environment's folder. An error names the `option` that gave it, if there is one.
    Symlinks are not resolved, since that would lead out of a virtual environment.
    """
    if requested is not None:
        if found := _resolve_executable(requested):
            return found
        subject = f"{option} {requested}" if option else requested
        raise EnvdoctorError(f"{subject} {_why_unusable(os.path.expanduser(requested))}")  # noqa: PTH111
    if importlib.util.find_spec("torch"):
        return sys.executable
    candidates = filter(None, [os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), _DEFAULT_COMMAND])
    return next(filter(None, map(_resolve_executable, candidates)), sys.executable)


def _resolve_executable(name: str) -> str | None:
    path = os.path.expanduser(name)  # noqa: PTH111 - Path.expanduser raises for an unknown user
    inside = filter(os.path.isfile, (str(Path(path, executable)) for executable in _EXECUTABLES_IN_FOLDER))
    found = next(filter(None, map(shutil.which, [*inside, path])), None)
    return str(Path(found).absolute()) if found else None


def _why_unusable(path: str) -> str:
    """Returns the rest of a sentence that starts with the path."""
    try:
        Path(path).stat()
    except FileNotFoundError:
        is_link = Path(path).is_symlink()
        return f"is a link to {os.path.realpath(path)}, which does not exist" if is_link else "does not exist"
    except OSError as error:
        return f"cannot be reached: {error.strerror}"
    return "is not an executable or an environment's folder"


def describe_interpreter(executable: str, deadline: float) -> Interpreter:
    """Starts the interpreter and asks it about itself. Raises EnvdoctorError if it cannot be inspected."""
    script = Path(__file__).with_name("describe_interpreter.py").read_text(encoding="utf-8")
    try:
        with Child([executable, "-c", script]) as child:
            answer = child.receive(deadline)
            if answer is None:
                raise EnvdoctorError(f"{executable} {_why_no_answer(child)}")
    except TimeoutError:
        raise EnvdoctorError(f"{executable} did not answer in time") from None
    except OSError as error:
        raise EnvdoctorError(f"cannot start {executable}: {error.strerror}") from None
    interpreter = msgspec.convert(answer, Interpreter)
    version = interpreter.markers["python_full_version"]
    if numbers(version) < (3, 8):
        raise EnvdoctorError(f"{executable} is Python {version}; envdoctor inspects 3.8 and newer")
    return interpreter


def _why_no_answer(child: Child) -> str:
    """Returns the rest of a sentence that starts with the executable."""
    status, last_line = child.exit_status() or 0, child.last_stderr_line()
    if status < 0:
        return f"crashed as it started: {signal.strsignal(-status)}"
    if "in addpackage" in child.stderr_tail():
        return f"cannot start, since a .pth file in its site-packages is damaged: {last_line}"
    quotes_the_script = "sys.stdout" in last_line  # some programs repeat their arguments, which tells the user nothing
    if last_line and not quotes_the_script:
        return f"did not run as a Python interpreter: {last_line}"
    return "did not run as a Python interpreter"


def install_folders(interpreter: Interpreter) -> list[str]:
    """Returns the folders in which the environment's installer puts packages. The rest of the path is inherited."""
    prefix, outside_venv = Path(interpreter.prefix), interpreter.prefix == interpreter.base_prefix

    def is_own(folder: str) -> bool:
        if folder == interpreter.user_folder:
            return outside_venv
        if not Path(folder).is_relative_to(prefix):
            return False
        relative = Path(folder).relative_to(prefix).as_posix()
        return bool(re.fullmatch(r"(?i)(local/)?lib(64)?/(\w+3\.\d+t?/)?(site|dist)-packages", relative))

    return list(filter(is_own, dict.fromkeys(interpreter.path)))
