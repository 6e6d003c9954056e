"""What version numbers alone say of compiled packages, as in a paste."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from envdoctor.hardware.tables import build_tagged
from envdoctor.installed.binaries.findings import fault_finding, severity_of
from envdoctor.installed.binaries.fixes import named, names, reinstall
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.installs import SHARED_WHEEL, BinaryFault, BinaryKind, cuda_wheel_of
from envdoctor.model.job import Job
from envdoctor.model.versions import numbers, parse_version
from envdoctor.torch_builds.choice import cuda_generation
from envdoctor.torch_builds.extensions import FOR_NUMPY_2, pairing_of

_COMPANIONS = ("torchvision", "torchaudio", "torchcodec", "xformers", "flash-attn")


def version_findings(environment: Environment, job: Job) -> Iterator[tuple[str, Finding]]:
    """Each with the package that it is about."""
    for fault, evidence in version_faults(environment):
        severity, reason = severity_of(fault, environment, job)
        if severity == "error" and fault.package == "flash-attn" and fault.kind == "torch-symbols":
            severity = "warning"  # it uses few of torch's symbols, and only its file shows whether one is gone
        # Pastes are put together from several commands, and people build these packages themselves.
        finding = replace(fault_finding(fault, environment, severity, (evidence, reason)), certainty="likely")
        yield fault.package, finding


def version_faults(environment: Environment) -> Iterator[tuple[BinaryFault, str]]:
    """Where the files were read they have the last word, save on what only a package's own check refuses."""
    files_read = environment.binary_faults is not None
    faulty = {fault.package for fault in environment.binary_faults or ()}
    unsure = environment.conflicts.keys()
    for package in _COMPANIONS:
        if package in environment.packages and package not in faulty and unsure.isdisjoint({package, "torch"}):
            found = _other_cuda(package, environment, files_read)
            if found := found or (None if files_read else _other_release(package, environment)):
                yield BinaryFault(package, found[0], "", breaks=(package,)), found[1]
    if not files_read and "numpy" not in unsure and numbers(environment.packages.get("numpy", "")) >= (2,):
        for package, first in FOR_NUMPY_2.items():
            version = parse_version(environment.packages.get(package))
            if version and version.release < numbers(first) and not version.is_prerelease and package not in unsure:
                evidence = f"{named(package, environment)} predates {named('numpy', environment)}"
                yield BinaryFault(package, "numpy-1", "", breaks=(package,)), evidence


def _other_release(package: str, environment: Environment) -> tuple[BinaryKind, str] | None:
    version = environment.packages[package]
    torch = parse_version(environment.packages.get("torch", "").removesuffix(".*"))
    if torch is None or torch.is_prerelease:
        return None
    if tagged := re.search(r"\+.*torch(\d+\.\d+)", version):
        wanted, suits = tagged[1], numbers(tagged[1]) == torch.release[:2]
    elif (pairing := pairing_of(package, version)) and package not in environment.origins:
        wanted, suits = pairing.torch + " or newer" * pairing.or_newer, pairing.suits(str(torch))
    else:
        return None
    return None if suits else ("torch-symbols", f"{package} {version} is built for torch {wanted}")


def _other_cuda(package: str, environment: Environment, files_read: bool) -> tuple[BinaryKind, str] | None:
    version = environment.packages[package]
    torch = build_tagged(environment.packages.get("torch"))
    tag = re.search(r"\+cu(1\d)(\d?)", version)
    if not (torch and tag):
        return None
    evidence = f"{package} {version} is installed beside {named('torch', environment)}"
    if torch.backend != "cuda":
        return None if files_read else ("torch-backend", evidence)
    ours, theirs = numbers(f"{tag[1]}.{tag[2]}"), numbers(torch.version or "")
    if package == "torchaudio" and numbers(version)[:3] < (2, 11, 1):  # it refuses another minor release too
        return ("cuda-major", evidence) if ours != theirs else None
    return ("cuda-major", evidence) if ours[:1] != theirs[:1] and not files_read else None


def two_generations(environment: Environment, *, has_failed: bool = False) -> dict[str | None, Finding]:
    """By the library, such as cudnn, that is installed for two releases of CUDA.

    A note unless the library has failed: the wheel that came last is usually torch's own, and a wrong one shows as
    a missing symbol.
    """
    wheels: dict[tuple[str, tuple[int, ...]], list[str]] = {}
    for name, version in environment.packages.items():
        if match := SHARED_WHEEL.fullmatch(name):
            wheels.setdefault((match[1], numbers(version)[:1]), []).append(name)
    reported = {cuda_wheel_of(need) for fault in environment.binary_faults or () for need in fault.needs}
    return {
        wheel: Finding(
            id="two-cuda-generations",
            subjects=tuple(twins),
            severity="error" if has_failed else "info",
            certainty="known",
            title=f"{' and '.join(twins)} overwrite each other",
            explanation="They install the same files, so torch gets whichever came last, and removing one takes both.",
            evidence=tuple(f"{named(name, environment)} is installed" for name in twins),
            fixes=_ways_to_keep_one(twins, environment, remove_others=has_failed),
        )
        for (wheel, _), twins in wheels.items()
        if len(twins) > 1 and wheel not in reported
    }


def _ways_to_keep_one(twins: list[str], environment: Environment, *, remove_others: bool) -> tuple[Fix, ...]:
    """Removing one deletes the shared files until the other is laid again, so a torch that works is spared that."""

    def keep(kept: str, lead: str) -> Fix:
        again = reinstall(kept, environment)
        if not (remove_others and again.install):
            return replace(again, summary=f"{lead} {kept}, so that its files are the ones in place")
        others = tuple(name for twin in twins if twin != kept for name in names(twin))
        return replace(again, summary=f"{lead} {kept} after removing {' and '.join(others)}", remove=others)

    if ours := next((name for name in twins if numbers(name) == (cuda_generation(environment),)), None):
        return (keep(ours, "Reinstall"),)
    newest_first = sorted(twins, key=numbers, reverse=True)  # the older is usually left from an earlier torch
    return tuple(keep(name, f"If torch is built for CUDA {numbers(name)[0]}, reinstall") for name in newest_first)
