"""Does a torch build suit a driver and its GPUs?"""

import re
from collections.abc import Iterable

from envdoctor.hardware.tables import DRIVER_FLOORS
from envdoctor.model.environment import Environment
from envdoctor.model.versions import numbers


def driver_floor(cuda: str) -> str | None:
    return DRIVER_FLOORS.get(next(iter(numbers(cuda)), 0))


def driver_runs(environment: Environment, cuda: str) -> bool | None:
    # The CUDA level comes from the libcuda that really loads, so it covers forward compatibility.
    level = numbers(environment.driver_cuda or "")[:1]
    if level and level >= numbers(cuda)[:1]:
        return True
    floor, driver = driver_floor(cuda), numbers(environment.driver or "")
    if floor and driver:
        return driver >= numbers(floor)[: len(driver)]  # a bare "525" names the series
    return False if level else None


def compat_may_help(environment: Environment, cuda: str) -> bool:
    """Is there a forward-compatibility library that could carry this CUDA? GeForce cards refuse them."""
    floor = driver_floor(cuda)
    geforce = any("geforce" in gpu.name.lower() for gpu in environment.gpus or ())
    return bool(floor and not geforce and numbers(environment.compat_driver or "") >= numbers(floor))


def has_kernels(architectures: Iterable[str], capability: str) -> bool:
    gpu = (*numbers(capability), 0)[:2]
    for architecture in architectures:
        if match := re.fullmatch(r"(sm|compute)_(\d{1,2})(\d)([af]?)", architecture):
            target = int(match[2]), int(match[3])
            if match[4] == "a":
                serves = gpu == target
            elif match[1] == "compute" and not match[4]:
                serves = gpu >= target  # PTX compiles at run time for anything newer
            else:
                serves = gpu[0] == target[0] and gpu >= target
            if serves:
                return True
    return False
