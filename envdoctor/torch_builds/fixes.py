"""Makes a fix exact about torch and what belongs to it: its companions, Triton and NVIDIA's wheels."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.installs import SHARED_WHEEL
from envdoctor.model.versions import Placement, bound_at, numbers, place
from envdoctor.torch_builds.choice import (
    ANY_CUDA,
    TORCH_INDEX,
    TorchChoice,
    UnsafeFix,
    choose_torch,
    cuda_generation,
    installed_torch,
    wants_cuda_in_vain,
)
from envdoctor.torch_builds.extensions import pairing_of, release_for
from envdoctor.torch_builds.releases import series_record

TAGGED_COMPANIONS = ("torchvision", "torchaudio")  # each index has its own build, with torch's tag
COMPANIONS = (*TAGGED_COMPANIONS, "xformers", "torchcodec")
NEEDS_A_GPU = "Run on a machine that has an NVIDIA GPU and its driver; on a cluster, check again on a compute node"
_CPU_BUILD = "With no NVIDIA driver this is the CPU build; on a login node, check on a compute node instead"

Wanted = Mapping[str, Requirement]


def requirements_of(fix: Fix) -> dict[str, Requirement]:
    return {canonicalize_name(each.name): each for each in map(Requirement, fix.install)}


def matching_torch(environment: Environment, summary: str) -> Fix:
    """The CUDA build nearest to the installed torch that suits this machine; plain advice if there is no other."""
    if wants_cuda_in_vain(environment):
        return Fix(NEEDS_A_GPU)
    try:
        choice = choose_torch(environment, lambda _: True, tag=ANY_CUDA)
        if not _is_installed(choice, environment):
            return _moving_to(choice, Fix(f"Install {choice}"), {}, environment)
    except UnsafeFix as reason:
        if "torch" not in environment.packages:
            return Fix(f"{summary}. {reason}", install=("torch",), manual=True)
    return Fix(summary)


def newest_alternative(fix: Fix, environment: Environment) -> list[Fix]:
    """Where `matching_torch` has to go to a later series anyway, the newest for the same CUDA serves too."""
    wanted, present = requirements_of(fix), numbers(environment.packages.get("torch", ""))[:2]
    if "torch" not in wanted or not () < present < (needed := numbers(_bounds(wanted["torch"]))[:2]):
        return []
    with suppress(UnsafeFix):
        tag = _asked_tag(fix, wanted) or ANY_CUDA
        choice = choose_torch(environment, lambda release: numbers(release)[:2] > needed, tag=tag, newest=True)
        return [_moving_to(choice, Fix(f"Install a newer one: {choice}"), {}, environment)]
    return []


def with_torch_build(fix: Fix, environment: Environment) -> Fix:
    """Left to itself an installer takes PyPI's newest torch, whatever that is built for. Raises UnsafeFix."""
    if fix.index_url and not fix.index_url.startswith(TORCH_INDEX):
        return fix  # a site's own index, with its own builds
    wanted, installed = requirements_of(fix), installed_torch(environment)
    if "torch" not in wanted:
        fix = _with_fitting_parts(fix, wanted, environment)
        if installed is None or wanted.keys().isdisjoint(COMPANIONS):
            return fix
        if _companions_exist(installed.release, wanted):
            return _beside(installed, fix, wanted, environment)
        if fix.reinstall:  # that is no reason to move torch
            return fix
    torch, tag = wanted.get("torch", Requirement("torch")), _asked_tag(fix, wanted)
    bounds = _bounds(torch)

    def admits(release: str) -> bool:
        fits = place(release, bounds) is Placement.INSIDE and _has_triton(release, wanted)
        return fits and _companions_exist(release, wanted)

    same_build = tag is None or (installed is not None and tag == installed.tag)
    if same_build and not fix.upgrade and not environment.lacks("torch"):
        if installed and admits(installed.release):
            return _beside(installed, fix, wanted, environment)
        if "torch" not in environment.packages and not bounds:
            return fix  # whichever is there; the command looks it up
    exact = re.fullmatch(r"==(\d+\.\d+\.\d+)", bounds)
    choice = choose_torch(environment, admits, tag=tag, exact=exact and exact[1], newest=fix.upgrade)
    if _is_installed(choice, environment) or (fix.upgrade and not _is_newer(choice, environment)):
        raise UnsafeFix("No other published build of torch is known to suit this machine")
    if tag not in (None, choice.tag) or (tag and installed is None and fix.reinstall):
        fix = replace(fix, summary=f"Install {choice}")
    elif "torch" not in wanted:
        fix = replace(fix, summary=f"{fix.summary}, with the torch that it is built for")
    elif tag is None and choice.tag == "cpu" and environment.lacks("torch"):
        fix = replace(fix, summary=f"{fix.summary}. {_CPU_BUILD}")
    return _moving_to(choice, fix, wanted, environment)


def asks_for_cuda_in_vain(fix: Fix, environment: Environment) -> bool:
    """On a login node a CUDA torch may still be exchanged for another, for the sake of the compute nodes."""
    wanted = requirements_of(fix)
    asks = "torch" in wanted and (_asked_tag(fix, wanted) or "").startswith("cu")
    return asks and wants_cuda_in_vain(environment) and environment.backend != "cuda"


def _bounds(requirement: Requirement) -> str:
    """Its range, less the tag of a build."""
    return re.sub(r"\+[\w.]+", "", str(requirement.specifier))


def _asked_tag(fix: Fix, wanted: Wanted) -> str | None:
    local = str(wanted["torch"].specifier).partition("+")[2] if "torch" in wanted else ""
    index = fix.index_url or ""
    return local or (index.removeprefix(TORCH_INDEX).strip("/") if index.startswith(TORCH_INDEX) else None)


def _is_installed(choice: TorchChoice, environment: Environment) -> bool:
    installed = installed_torch(environment)
    return installed is not None and (installed.release, installed.tag) == (choice.release, choice.tag)


def _is_newer(choice: TorchChoice, environment: Environment) -> bool:
    return numbers(choice.release) > numbers(environment.packages.get("torch", ""))[:3]


def _companion_release(name: str, torch: str, wanted: Wanted, *, earliest: bool = False) -> str | None:
    """The release of a companion for this torch, within what the fix asks of it."""
    bounds = _bounds(wanted[name]) if name in wanted else ""
    record = series_record(torch) if "*" in torch else None
    of_last_patch = release_for(name, record.torch, bounds, earliest=earliest) if record else None
    return of_last_patch or release_for(name, torch, bounds, earliest=earliest)


def _companions_exist(torch: str, wanted: Wanted) -> bool:
    """A bare name is left to the installer where the table has no release for it."""
    bounded = [name for name in COMPANIONS if name in wanted and wanted[name].specifier]
    return all(_companion_release(name, torch, wanted) for name in bounded)


def _has_triton(torch: str, wanted: Wanted) -> bool:
    record = series_record(torch)
    if "triton" not in wanted or record is None:
        return True
    return place(f"{record.triton}.*", str(wanted["triton"].specifier)) is not Placement.OUTSIDE


def _companion_pin(name: str, torch: TorchChoice, wanted: Wanted) -> str | None:
    # A release that serves many torches is surest to be on a build's own index from when that torch came out.
    tagged = name in TAGGED_COMPANIONS and not torch.from_pypi
    release = _companion_release(name, torch.release, wanted, earliest=tagged)
    if release is None:
        return None
    if name == "torchcodec":
        return f"{name}=={release}.*"
    if name in TAGGED_COMPANIONS and "*" in torch.release:  # each patch release of torch has its own
        return f"{name}=={release.rpartition('.')[0]}.*"
    return torch.pin(name, release) if tagged else f"{name}=={release}"


def _beside(torch: TorchChoice, fix: Fix, wanted: Wanted, environment: Environment) -> Fix:
    """The fix, where the installed torch stays."""
    install = []
    for name, requirement in wanted.items():
        if name == "torch":
            is_exact = "*" not in torch.release
            install.append(torch.pin(name, torch.release) if is_exact else f"torch=={torch.release}")
        elif name in COMPANIONS:
            # The installed release stays if it is one for this torch.
            as_it_is = {name: Requirement(name + bound_at("==", environment.packages.get(name)))}
            fits = place(environment.packages.get(name), _bounds(requirement)) is Placement.INSIDE
            kept = _companion_pin(name, torch, as_it_is) if fits and fix.reinstall else None
            install.append(kept or _companion_pin(name, torch, wanted) or name)
        elif name != "triton" or "torch" not in wanted:  # torch brings its own
            install.append(_spelled(name, fix) or str(requirement))
    needs_index = not wanted.keys().isdisjoint(("torch", "xformers", *TAGGED_COMPANIONS))
    if "torch" in wanted and fix.reinstall and "*" in torch.release and not torch.from_pypi:
        raise UnsafeFix("The exact release of the installed torch is unknown")
    return replace(fix, install=tuple(install), index_url=torch.index_url if needs_index else None)


def _spelled(name: str, fix: Fix) -> str:
    return next(text for text in fix.install if canonicalize_name(Requirement(text).name) == name)


def _moving_to(choice: TorchChoice, fix: Fix, wanted: Wanted, environment: Environment) -> Fix:
    """The fix, where torch moves and its companions follow."""
    packages = environment.packages
    other_generation = choice.cuda_major != cuda_generation(environment)
    install, keep = [choice.pin("torch", choice.release)], list(fix.keep)
    # The installer takes these for satisfied, though their files are another generation's.
    forced = other_generation and any(_overwritten_wheels(choice, environment))
    for name in COMPANIONS:
        if name in fix.remove or (name not in wanted and _stays(name, choice, environment)):
            continue
        pin = _companion_pin(name, choice, wanted)
        if name in wanted or name in packages:
            if pin is None:
                raise UnsafeFix(f"No release of {name} is known to be built for torch {choice.release}")
            install.append(pin)
            forced |= name == "xformers" and other_generation and pin == f"xformers=={packages.get(name)}"
        elif pin and name in TAGGED_COMPANIONS:  # a short paste may leave it out
            keep.append(pin)
    install += [_spelled(name, fix) for name in wanted if name not in ("torch", "triton", *COMPANIONS)]
    upgrade = fix.upgrade and any(not Requirement(text).specifier for text in install)
    return replace(
        fix,
        install=tuple(install),
        keep=tuple(dict.fromkeys(keep)),
        index_url=choice.index_url,
        reinstall=forced,
        upgrade=upgrade,
    )


def _stays(name: str, choice: TorchChoice, environment: Environment) -> bool:
    """Is the companion absent, or a release that serves the new torch as well?"""
    if environment.lacks(name) or environment.lacks("torch"):
        return name not in environment.packages
    pairing, installed = pairing_of(name, environment.packages.get(name, "")), installed_torch(environment)
    if pairing is None or not pairing.suits(choice.release):
        return False
    return name == "torchcodec" or (pairing.or_newer and installed is not None and installed.tag == choice.tag)


def _overwritten_wheels(choice: TorchChoice, environment: Environment) -> Iterator[str]:
    """NVIDIA's wheels for the new torch that an earlier torch has left."""
    return (
        name for name in environment.packages if SHARED_WHEEL.fullmatch(name) and numbers(name) == (choice.cuda_major,)
    )


def _with_fitting_parts(fix: Fix, wanted: Wanted, environment: Environment) -> Fix:
    """Holds Triton, cuDNN and NCCL to the releases that the installed torch can use."""
    keep = list(fix.keep)
    torch = environment.packages.get("torch")
    for name, requirement in wanted.items():
        version = environment.packages.get(name)
        if fix.reinstall and version and place(version, str(requirement.specifier)) is Placement.INSIDE:
            continue
        if name == "triton" and environment.backend != "cpu" and not environment.lacks("torch"):
            record = series_record(torch or "")
            if record is None or environment.other_vendor:
                raise UnsafeFix("Each torch works with one release of Triton; under another, torch.compile may fail")
            if not _has_triton(record.torch, wanted):
                raise UnsafeFix(f"This torch requires Triton {record.triton}; under another, torch.compile may fail")
            keep.append(f"triton=={record.triton}.*")
        elif SHARED_WHEEL.fullmatch(name):
            if numbers(name) != (cuda_generation(environment),):
                raise UnsafeFix(f"Only a torch built for CUDA {numbers(name)[0]} can use it; it overwrites another's")
            # torch 2.4 was the first with cuDNN 9.
            major = numbers(version or "")[:1] or ((8,) if "cudnn" in name and numbers(torch or "9") < (2, 4) else ())
            is_exact = any(each.operator == "==" for each in requirement.specifier)
            if major and not is_exact and place(f"{major[0]}.*", str(requirement.specifier)) is Placement.OUTSIDE:
                raise UnsafeFix(f"This torch is linked against release {major[0]} of it")
    return replace(fix, keep=tuple(dict.fromkeys(keep)))
