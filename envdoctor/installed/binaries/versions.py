"""Infers faults of compiled packages from version numbers alone, which are all that a paste has."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from envdoctor.installed.messages import with_version
from envdoctor.model.environment import Environment
from envdoctor.model.installs import SHARED_WHEEL, BinaryFault, BinaryKind, cuda_wheel_of
from envdoctor.model.versions import numbers, parse_version
from envdoctor.torch_builds.extensions import FOR_NUMPY_2, pairing_of
from envdoctor.torch_builds.published import build_tagged

TORCH_IN_VERSION = re.compile(r"\+.*torch(\d+\.\d+)")  # as in 2.7.4+cu12torch2.6cxx11abifalse
_BUILT_AGAINST_TORCH = ("torchvision", "torchaudio", "torchcodec", "xformers", "flash-attn")


class InferredFault(NamedTuple):
    """A fault that version numbers suggest, and the line of evidence that names them."""

    fault: BinaryFault
    evidence: str


def inferred_faults(environment: Environment) -> Iterator[InferredFault]:
    """Yields the faults that the versions suggest.

    If the files were scanned, they decide. The exception is a package that loads, and then refuses torch's CUDA itself.
    """
    was_scanned = environment.binary_faults is not None
    already_faulty = {fault.package for fault in environment.binary_faults or ()}
    ambiguous = environment.conflicts.keys()
    for package in _BUILT_AGAINST_TORCH:
        if (
            package in environment.packages
            and package not in already_faulty
            and ambiguous.isdisjoint({package, "torch"})
        ):
            fault = _cuda_mismatch(package, environment, was_scanned=was_scanned)
            if fault is None and not was_scanned:
                fault = _torch_mismatch(package, environment)
            if fault:
                yield fault
    if not was_scanned:
        yield from _numpy_mismatches(environment)


def clashing_cuda_wheels(environment: Environment) -> dict[str, list[str]]:
    """Returns NVIDIA's wheels that overwrite each other, by the library, such as cudnn, that they both hold.

    A library is left out if the scan has found a fault in it, since that is reported already.
    """
    wheels: dict[tuple[str, tuple[int, ...]], list[str]] = {}  # by library and major version, which make the soname
    for name, version in environment.packages.items():
        if match := SHARED_WHEEL.fullmatch(name):
            wheels.setdefault((match[1], numbers(version)[:1]), []).append(name)
    reported = {cuda_wheel_of(need) for fault in environment.binary_faults or () for need in fault.needs}
    return {library: names for (library, _), names in wheels.items() if len(names) > 1 and library not in reported}


def _inferred(package: str, kind: BinaryKind, evidence: str) -> InferredFault:
    return InferredFault(BinaryFault(package, kind, "", breaks=(package,)), evidence)


def _torch_mismatch(package: str, environment: Environment) -> InferredFault | None:
    """Returns a fault if the package's release is published for another release of torch."""
    version = environment.packages[package]
    torch = parse_version(environment.packages.get("torch", "").removesuffix(".*"))
    if torch is None or torch.is_prerelease:
        return None
    if tagged := TORCH_IN_VERSION.search(version):
        built_for, fits = tagged[1], numbers(tagged[1]) == torch.release[:2]
    elif (pairing := pairing_of(package, version)) and package not in environment.origins:
        built_for = f"{pairing.torch} or newer" if pairing.or_newer else pairing.torch
        fits = pairing.suits(str(torch))
    else:
        return None
    return None if fits else _inferred(package, "torch-symbols", f"{package} {version} is built for torch {built_for}")


def _cuda_mismatch(package: str, environment: Environment, *, was_scanned: bool) -> InferredFault | None:
    """Returns a fault if the package's `+cu124` tag does not agree with torch's."""
    version = environment.packages[package]
    torch_build = build_tagged(environment.packages.get("torch"))
    tag = re.search(r"\+cu(1\d)(\d?)", version)
    if not (torch_build and tag):
        return None
    evidence = f"{package} {version} is installed beside {with_version('torch', environment)}"
    if torch_build.backend != "cuda":
        return None if was_scanned else _inferred(package, "torch-backend", evidence)
    package_cuda, torch_cuda = numbers(f"{tag[1]}.{tag[2]}"), numbers(torch_build.version or "")
    if package == "torchaudio" and numbers(version)[:3] < (2, 11, 1):  # it refuses another minor release too
        differs = package_cuda != torch_cuda
    else:
        differs = package_cuda[:1] != torch_cuda[:1] and not was_scanned
    return _inferred(package, "cuda-major", evidence) if differs else None


def _numpy_mismatches(environment: Environment) -> Iterator[InferredFault]:
    """Yields a fault for each release that predates NumPy 2, if that is installed."""
    ambiguous = environment.conflicts
    if "numpy" in ambiguous or numbers(environment.packages.get("numpy", "")) < (2,):
        return
    for package, first_for_numpy_2 in FOR_NUMPY_2.items():
        version = parse_version(environment.packages.get(package))
        if version is None or version.is_prerelease or package in ambiguous:
            continue
        if version.release < numbers(first_for_numpy_2):
            evidence = f"{with_version(package, environment)} predates {with_version('numpy', environment)}"
            yield _inferred(package, "numpy-1", evidence)
