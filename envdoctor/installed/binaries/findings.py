"""Findings about compiled packages that cannot load."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from envdoctor.installed.binaries.fixes import (
    clashing_wheel_fixes,
    cuda_wheel_fix,
    numpy_fixes,
    search_path_fix,
    torch_mismatch_fixes,
)
from envdoctor.installed.binaries.versions import InferredFault
from envdoctor.installed.messages import abridged, location_name, with_version
from envdoctor.libraries.usage import broken_import_severity, severity_if_unused, why_needed
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix, Severity
from envdoctor.model.ids import BUILT_FOR_ANOTHER_TORCH, BUILT_FOR_NUMPY_1
from envdoctor.model.installs import BinaryFault, cuda_wheel_of
from envdoctor.model.job import Job
from envdoctor.model.versions import numbers

_DEVICE_NAMES = {"cuda": "CUDA", "hip": "ROCm", "xpu": "Intel GPUs"}
_error = partial(Finding, severity="error", certainty="known")


def judge_fault(fault: BinaryFault, environment: Environment, job: Job) -> Finding:
    """Returns the finding for a fault that the files show, with the severity that it has for this job."""
    severity, reason = _severity(fault, environment, job)
    evidence = (_file_evidence(fault, environment), *_requirement_evidence(fault, environment), reason)
    return replace(fault_finding(fault, environment), severity=severity, evidence=evidence)


def judge_inferred_fault(inferred: InferredFault, environment: Environment, job: Job) -> Finding:
    """Returns the finding for a fault that versions suggest, with the severity that it has for this job.

    It is only `likely`: pastes are put together from several commands, and people build these packages themselves.
    """
    fault = inferred.fault
    severity, reason = _severity(fault, environment, job)
    if severity == "error" and fault.package == "flash-attn" and fault.kind == "torch-symbols":
        severity = "warning"  # it uses few of torch's symbols, and only its file shows whether one is gone
    finding = fault_finding(fault, environment)
    return replace(finding, severity=severity, certainty="likely", evidence=(inferred.evidence, reason))


def clashing_wheels_finding(wheels: list[str], environment: Environment, *, has_failed: bool) -> Finding:
    """Returns the finding for NVIDIA's wheels of one library for two releases of CUDA.

    It is a note unless the library has failed: the wheel that came last is usually torch's own, and a wrong one shows
    as a missing symbol.
    """
    return Finding(
        id="two-cuda-generations",
        subjects=tuple(wheels),
        severity="error" if has_failed else "info",
        certainty="known",
        title=f"{' and '.join(wheels)} overwrite each other",
        explanation="They install the same files, so torch gets whichever was installed last. "
        "Uninstalling one deletes the files of both.",
        evidence=tuple(f"{with_version(name, environment)} is installed" for name in wheels),
        fixes=clashing_wheel_fixes(wheels, environment, remove_others=has_failed),
    )


def _severity(fault: BinaryFault, environment: Environment, job: Job) -> tuple[Severity, str]:
    """Returns the severity, and the evidence for it."""
    package = fault.package
    if fault.kind == "cuda-shadowed":
        return "warning", "these libraries load, but are not the releases that torch was tested with"
    if package == "torchao":
        return "info", "torchao still works without its compiled kernels"
    is_old_torchvision = package == "torchvision" and (0,) < numbers(environment.packages.get(package, "")) < (0, 17)
    if is_old_torchvision and fault.kind != "cuda-major":
        return severity_if_unused(environment, job), "before 0.17 torchvision still imports, without its operators"

    severity, reason = broken_import_severity(fault.breaks, environment, job)
    if need := why_needed(package, job):
        severity, reason = "error", need
    # These two still import, so the job fails only if it uses the part that is broken.
    at_most_warning: Severity = "warning" if severity == "error" else severity
    if package == "xformers":
        return at_most_warning, "xformers still imports, without its compiled kernels"
    evaluates = job.without_assumptions().facts.get("evaluation") is True
    if package == "torch" and fault.kind == "numpy-1" and not evaluates:
        return at_most_warning, "torch still trains, but fails when it converts to or from NumPy, as evaluation does"
    return severity, reason


def fault_finding(fault: BinaryFault, environment: Environment) -> Finding:
    """Returns the finding for a fault as an error with no evidence. The caller knows how the fault was found."""
    release = with_version(fault.package, environment)  # empty if an error message does not show the package
    subject = release or "A compiled package"
    needed = next(iter(fault.needs), "")
    wheel = cuda_wheel_of(needed) or "cuda-runtime"
    match fault.kind:
        case "numpy-1":
            return _error(
                id=BUILT_FOR_NUMPY_1,
                subjects=(release,),
                title=f"{subject} is built for NumPy 1, and NumPy 2 is installed",
                explanation="NumPy 2 changed its binary interface. "
                "Code that was compiled against NumPy 1 fails as soon as it calls NumPy.",
                fixes=numpy_fixes(fault.package, environment),
            )
        case "system-library":
            library = "glibc" if needed.startswith("GLIBC_") else "libstdc++"
            return _error(
                id="system-library-too-old",
                subjects=(release, library),
                title=f"{subject} needs a newer {library} than the one that is loaded",
                explanation=f"It was compiled on a newer system, and asks for {needed}.",
                fixes=_system_library_fixes(fault, needed),
            )
        case "cuda-missing":
            return _error(
                id="cuda-library-missing",
                subjects=(release, needed),
                title=f"{subject} cannot find {needed}",
                explanation="The CUDA libraries come in NVIDIA's own wheels. The wheel for this one is not installed, "
                "is for another CUDA release, or lost its files when a wheel that shared its folder was removed.",
                fixes=(
                    cuda_wheel_fix(wheel, environment),
                    Fix(f"Put the folder that holds {needed} on LD_LIBRARY_PATH"),
                ),
            )
        case "cuda-symbols":
            fixes = [cuda_wheel_fix(wheel, environment, lacks_symbol=True)]
            if fault.place or not fault.found:  # the library is not the wheel's own, or may not be
                fixes.insert(0, search_path_fix(wheel, _found_folder(fault), fault.place))
            return _error(
                id="cuda-library-mismatch",
                subjects=(release, wheel),
                title=f"The {wheel} library that loads is not the one {release or 'torch'} is built for",
                explanation=f"Another release of {wheel} is found first, or was installed over the right one. "
                "It lacks a function that is needed.",
                fixes=tuple(fixes),
            )
        case "cuda-shadowed":
            return _error(
                id="cuda-library-shadowed",
                subjects=(fault.found or "",),
                title=f"{fault.found} hides the CUDA libraries that came with torch",
                explanation="The dynamic linker finds the libraries in that folder first. "
                "A mix of releases may load, and then fail once it runs on the GPU.",
                fixes=(search_path_fix(wheel, fault.found, fault.place),),
            )
        case "torch-symbols" | "torch-backend" | "cuda-major" | "cxx-abi":
            torch = with_version("torch", environment)
            return _error(
                id=BUILT_FOR_ANOTHER_TORCH,
                subjects=(release, torch),
                title=f"{subject} is not built for {torch if 'torch' in environment.packages else 'this torch'}",
                explanation=f"{_torch_mismatch(fault, needed)} "
                "A compiled extension loads only beside the torch that it was built for.",
                fixes=torch_mismatch_fixes(fault.package, environment, needed),
            )


def _torch_mismatch(fault: BinaryFault, needed: str) -> str:
    """Returns the sentence that says how the package's build differs from torch's."""
    match fault.kind:
        case "torch-backend":
            device = next((name for backend, name in _DEVICE_NAMES.items() if f"_{backend}" in needed), "a GPU")
            return f"It is built for {device}, and this torch is not."
        case "cuda-major":
            return "It is built for a different CUDA release than torch."
        case "cxx-abi":
            return "It is compiled with a different C++ ABI than torch (_GLIBCXX_USE_CXX11_ABI)."
    return "It is built for another release of torch."


def _system_library_fixes(fault: BinaryFault, symbol_version: str) -> tuple[Fix, ...]:
    package = fault.package or "the package"
    rebuild = Fix(f"Install a build of {package} for this system: an older wheel, or one compiled here")
    if symbol_version.startswith("GLIBC_"):
        return rebuild, Fix(f"Run in a container with glibc {symbol_version.removeprefix('GLIBC_')} or newer")
    command = "conda install --freeze-installed -c conda-forge libstdcxx-ng"
    upgrade = Fix(f"Get a newer libstdc++: {command}, or load a newer gcc")
    if fault.place:
        return search_path_fix("libstdc++", _found_folder(fault), fault.place), upgrade, rebuild
    return upgrade, rebuild


def _found_folder(fault: BinaryFault) -> str | None:
    """Returns the folder of the library that was found, if its path is known."""
    return (fault.found or "").rpartition("/")[0] or None


def _file_evidence(fault: BinaryFault, environment: Environment) -> str:
    needs = abridged(fault.needs, fault.count)
    match fault.kind:
        case "torch-symbols" | "cxx-abi":
            return f"{fault.file} needs symbols that torch lacks: {needs}"
        case "torch-backend":
            return f"{fault.file} needs {needs}, which this torch does not have"
        case "cuda-major":
            cuda = environment.torch_build and environment.torch_build.version
            return f"{fault.file} needs {needs}; torch is built for {f'CUDA {cuda}' if cuda else 'another CUDA'}"
        case "cuda-missing":
            return f"the dynamic linker does not find {needs}"
        case "cuda-symbols" | "system-library":
            return f"{fault.file} needs {needs}, which {fault.found} lacks"
        case "cuda-shadowed":
            return f"the dynamic linker finds {needs} in {location_name(fault.place)}"
        case "numpy-1":
            return f"{fault.file} is compiled against NumPy 1; {with_version('numpy', environment)} is installed"


def _requirement_evidence(fault: BinaryFault, environment: Environment) -> Iterator[str]:
    for unmet in environment.unmet_requirements:
        if unmet.package == fault.package and unmet.needs in ("torch", "numpy"):
            yield f"{with_version(unmet.package, environment)} requires {unmet.needs}{unmet.specifier}"
