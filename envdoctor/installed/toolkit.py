"""Finds the CUDA toolkit, the C and C++ compilers, and NVIDIA's forward-compatibility driver."""

import os
import re
import shutil
from pathlib import Path

from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.model.installs import Toolchain
from envdoctor.model.versions import numbers
from envdoctor.runtime.cache import NO_CACHE, Cache
from envdoctor.runtime.process import run_command

_DEFAULT_CUDA_HOME = "/usr/local/cuda"


def cuda_home() -> str | None:
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or None


def nvcc_version(timeout: float, cache: Cache = NO_CACHE) -> str | None:
    """Returns the CUDA release of the nvcc that torch's extension builder would use."""
    folders = [*os.get_exec_path(), f"{_DEFAULT_CUDA_HOME}/bin"]
    if home := cuda_home():
        folders.insert(0, f"{home}/bin")
    nvcc = shutil.which("nvcc", path=os.pathsep.join(folders))
    if nvcc is None:
        return None
    try:
        return cache.get_or_compute("nvcc", nvcc, str, lambda: (_run_nvcc(nvcc, timeout), [nvcc])) or None
    except OSError:  # it could not start or timed out, which may be temporary, so this is not cached
        return None


def _run_nvcc(nvcc: str, timeout: float) -> str:
    """Returns the release that nvcc prints, or "" if it prints none."""
    release = re.search(rb"release (\d+\.\d+)", run_command([nvcc, "--version"], timeout).stdout)
    return release[1].decode() if release else ""


def toolchain(interpreter: Interpreter) -> Toolchain:
    """Looks for the compilers and Python's headers where Triton and Inductor would."""
    return Toolchain(
        c=_has_compiler("CC", ["gcc", "clang"]),
        cxx=_has_compiler("CXX", ["g++"]),
        python_headers=_has_python_headers(interpreter),
    )


def _has_compiler(variable: str, defaults: list[str]) -> bool:
    command = os.environ.get(variable, "").split()
    return any(map(shutil.which, command[:1] or defaults))


def _has_python_headers(interpreter: Interpreter) -> bool:
    subfolder = f"include/python{interpreter.markers['python_version']}{interpreter.abi_flags}"
    folders = [f"{interpreter.base_prefix}/{subfolder}", f"{interpreter.prefix}/{subfolder}"]
    for variable in ("CPATH", "C_INCLUDE_PATH"):
        folders += filter(None, os.environ.get(variable, "").split(os.pathsep))
    return any(os.path.isfile(f"{folder}/Python.h") for folder in folders)  # noqa: PTH113 - never raises


def compat_driver() -> str | None:
    """Returns the driver version of the newest cuda-compat library on disk."""
    folders = [Path(home, "compat") for home in (cuda_home(), _DEFAULT_CUDA_HOME) if home]
    folders += [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if "compat" in entry]
    libraries = [library for folder in folders for library in folder.glob("libcuda.so.*.*")]
    return max((library.name.removeprefix("libcuda.so.") for library in libraries), key=numbers, default=None)
