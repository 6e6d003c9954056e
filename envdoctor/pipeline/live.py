"""Gathers a live environment."""

import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from envdoctor.hardware.host_memory import host_memory_mib
from envdoctor.hardware.low_resources import shortages
from envdoctor.hardware.nvidia.nvml import start_nvml, with_gpus
from envdoctor.installed import toolkit
from envdoctor.installed.installation import read_installation
from envdoctor.installed.interpreter.find import Interpreter, describe, own_folders
from envdoctor.installed.model import Installation
from envdoctor.model.crash import CrashGuard
from envdoctor.model.environment import RECORDED_VARIABLES, Environment, System
from envdoctor.model.health import NodeHealth
from envdoctor.runtime.cache import NO_CACHE, Cache

_SYSTEMS: dict[str, System] = {"linux": "linux", "win32": "windows", "darwin": "macos"}
# Without persistence mode a healthy driver takes a second or so for each GPU.
_NVML_SECONDS = 15.0
_START_SECONDS = 60.0


def collect(executable: str, deadline: float, cache: Cache = NO_CACHE, folders: Sequence[str] = (".",)) -> Environment:
    """`folders` are those that Python puts first on the job's path: the script's, or else the working directory."""
    started = time.monotonic()
    nvml_seconds = min(_NVML_SECONDS, (deadline - started) / 2)
    guard = CrashGuard()
    with start_nvml() as nvml:  # it works while the files are read
        interpreter = describe(executable, min(deadline, started + _START_SECONDS))
        read = guard.run(
            "the installed packages", lambda: read_installation(executable, interpreter, folders, cache), None
        )
        installed = read or Installation()
        packages = installed.packages
        markers = interpreter.markers
        compiles = markers["sys_platform"] == "linux"
        uv_made_it = "pip" not in packages and Path(interpreter.prefix, "pyvenv.cfg").exists() and shutil.which("uv")
        environment = Environment(
            interpreter=executable,
            installer="uv" if uv_made_it and not _inherits_torch(interpreter) else "pip",
            python=markers["python_full_version"],
            platform=_SYSTEMS.get(markers["sys_platform"]),
            machine=markers["platform_machine"] or None,
            glibc=interpreter.glibc,
            wsl="microsoft" in markers["platform_release"].lower(),
            externally_managed=interpreter.externally_managed,
            user_site=interpreter.user_site,
            host_memory_mib=guard.run("the host's memory", host_memory_mib, None),
            health=NodeHealth(shortages=guard.run("the node's free space", shortages, ())),
            nvcc=guard.run("nvcc", lambda: toolkit.nvcc_version(nvml_seconds, cache), None),
            cuda_home=toolkit.cuda_home(),
            compat_driver=guard.run("the compatibility driver", toolkit.compat_driver, None),
            variables={name: os.environ[name] for name in RECORDED_VARIABLES if name in os.environ},
            modules=tuple(filter(None, os.environ.get("LOADEDMODULES", "").split(":"))),
            torch_build=installed.torch_build,
            packages=packages,
            packages_complete=read is not None,
            origins=installed.origins,
            unmet_requirements=installed.unmet_requirements,
            binary_faults=installed.binary_faults,
            damage=installed.damage,
            bitsandbytes_cuda=installed.bitsandbytes_cuda,
            toolchain=guard.run("the compilers", lambda: toolkit.toolchain(interpreter), None) if compiles else None,
        )
        if not environment.other_vendor:
            environment = guard.run(
                "the GPUs", lambda: with_gpus(environment, nvml, started + nvml_seconds), environment
            )
    return replace(environment, crashes=installed.crashes + guard.crashes)


def _inherits_torch(interpreter: Interpreter) -> bool:
    """uv sees only the environment's own packages, so it would install PyPI's torch over an inherited one."""
    homes = (folder for folder in interpreter.path if os.path.isdir(f"{folder}/torch"))  # noqa: PTH112 - never raises
    return next(homes, None) not in (None, *own_folders(interpreter))
