"""The CUDA toolkit and the compilers, for what compiles kernels, and forward-compatibility libraries."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.model.installs import Toolchain
from envdoctor.model.versions import numbers
from envdoctor.runtime.cache import NO_CACHE, Cache

_USUAL_HOME = "/usr/local/cuda"


def cuda_home() -> str | None:
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or None


def nvcc_version(seconds: float, cache: Cache = NO_CACHE) -> str | None:
    """Of the nvcc that torch's extension builder would take."""
    home = cuda_home()
    folders = [*([f"{home}/bin"] if home else []), *os.get_exec_path(), f"{_USUAL_HOME}/bin"]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(folders))
    if nvcc is None:
        return None
    try:
        return cache.get_or_compute("nvcc", nvcc, str, lambda: (_release(nvcc, seconds), [nvcc])) or None
    except (OSError, subprocess.TimeoutExpired):  # which may pass, and so is not remembered
        return None


def _release(nvcc: str, seconds: float) -> str:
    done = subprocess.run([nvcc, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    release = re.search(rb"release (\d+\.\d+)", done.stdout)
    return release[1].decode() if release else ""


def toolchain(interpreter: Interpreter) -> Toolchain:
    """The compilers that Triton and Inductor would take, and the headers that they include."""

    def compiler(variable: str, *usual: str) -> bool:
        return any(map(shutil.which, os.environ.get(variable, "").split()[:1] or usual))

    headers = f"python{interpreter.markers['python_version']}{interpreter.abi_flags}"
    added = [
        folder
        for name in ("CPATH", "C_INCLUDE_PATH")
        for folder in os.environ.get(name, "").split(os.pathsep)
        if folder
    ]
    folders = [f"{interpreter.base_prefix}/include/{headers}", f"{interpreter.prefix}/include/{headers}", *added]
    has_headers = any(os.path.isfile(f"{folder}/Python.h") for folder in folders)  # noqa: PTH113 - never raises
    return Toolchain(compiler("CC", "gcc", "clang"), compiler("CXX", "g++"), has_headers)


def compat_driver() -> str | None:
    """The driver version of the newest cuda-compat library on disk."""
    homes = [Path(home, "compat") for home in (cuda_home(), _USUAL_HOME) if home]
    on_path = [Path(each) for each in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if "compat" in each]
    libraries = [library for folder in homes + on_path for library in folder.glob("libcuda.so.*.*")]
    return max((library.name.removeprefix("libcuda.so.") for library in libraries), key=numbers, default=None)
