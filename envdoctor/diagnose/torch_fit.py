"""Does a torch build suit a driver and its GPUs, and which published build would?"""

import re
from collections.abc import Iterable

from envdoctor.knowledge.hardware import DRIVER_FLOORS, PublishedBuild, published_builds
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.versions import numbers

_COMPILED_WITH_TORCH = ("torchvision", "torchaudio")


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


def matching_torch(environment: Environment, summary: str) -> Fix:
    """The published build nearest to the installed torch that suits this machine; plain advice if none is known."""
    installed = numbers(environment.packages.get("torch", "").partition("+")[0])[:3]
    on_x86_linux = environment.platform in ("linux", None) and environment.machine in ("x86_64", None)
    builds = [build for build in published_builds() if on_x86_linux and _suits(build, environment)]
    if not builds:
        return Fix(summary)

    def distance(build: PublishedBuild) -> tuple[object, ...]:
        release = numbers(build.torch)
        beyond_driver = numbers(build.cuda) > numbers(environment.driver_cuda or "99")
        away = [abs(ours - theirs) for ours, theirs in zip(release[:2], installed, strict=False)]
        return away, release != installed, [-part for part in release], beyond_driver, numbers(build.cuda)

    best = min(builds, key=distance)
    install = [f"torch=={best.torch}+{best.tag}"]
    for name in _COMPILED_WITH_TORCH:
        if name in environment.packages:
            release = environment.packages[name].partition("+")[0]
            same_torch = numbers(best.torch) == installed and re.fullmatch(r"\d+(\.\d+)+", release)
            install.append(f"{name}=={release}+{best.tag}" if same_torch else name)
    return Fix(
        f"Install torch {best.torch} built for CUDA {best.cuda}",
        install=tuple(install),
        index_url=f"https://download.pytorch.org/whl/{best.tag}",
    )


def _suits(build: PublishedBuild, environment: Environment) -> bool:
    capabilities = [gpu.compute_capability for gpu in environment.gpus or () if gpu.compute_capability]
    return driver_runs(environment, build.cuda) is not False and all(
        has_kernels(build.architectures, capability) for capability in capabilities
    )


def or_newer(fix: Fix, environment: Environment) -> list[Fix]:
    """Where a matching torch is a later release, the later ones on its index serve too."""
    release = fix.install[0].removeprefix("torch==").partition("+")[0] if fix.install else ""
    if numbers(release)[:2] <= numbers(environment.packages.get("torch", "99"))[:2]:
        return []
    install = (f"torch>={release}", *fix.install[1:])
    return [Fix("Install the newest torch that is built for that CUDA", install=install, index_url=fix.index_url)]
