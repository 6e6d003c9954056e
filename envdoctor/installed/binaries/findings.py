"""Findings about compiled packages that cannot load."""

from collections.abc import Iterator

from envdoctor.installed.binaries import fixes as cures
from envdoctor.installed.binaries.fixes import named
from envdoctor.libraries.usage import asked_for, consequence, severity_if_unused
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix, Severity
from envdoctor.model.ids import BUILT_FOR_ANOTHER_TORCH, BUILT_FOR_NUMPY_1
from envdoctor.model.installs import BinaryFault, cuda_wheel_of
from envdoctor.model.job import Job
from envdoctor.model.versions import numbers

_DEVICES = {"cuda": "CUDA", "hip": "ROCm", "xpu": "Intel GPUs"}


def binary_findings(environment: Environment, job: Job) -> Iterator[tuple[str, Finding]]:
    """Each with the package that it is about."""
    for fault in environment.binary_faults or ():
        severity, reason = severity_of(fault, environment, job)
        yield fault.package, fault_finding(fault, environment, severity, (*_evidence(fault, environment), reason))


def severity_of(fault: BinaryFault, environment: Environment, job: Job) -> tuple[Severity, str]:
    package = fault.package
    if fault.kind == "cuda-shadowed":
        return "warning", "they load, but are not the releases that torch was tested with"
    if package == "torchao":
        return "info", "torchao carries on without its compiled kernels"
    old_torchvision = (0,) < numbers(environment.packages.get(package, "")) < (0, 17) and package == "torchvision"
    severity, reason = consequence(fault.breaks, environment, job)
    if asked := asked_for(package, job):
        severity, reason = "error", asked
    # These still import, so the job fails only if it comes to the part that is lost.
    milder: Severity = "warning" if severity == "error" else severity
    if old_torchvision and fault.kind != "cuda-major":
        return severity_if_unused(environment, job), "before 0.17 torchvision still imports, without its operators"
    if package == "xformers":
        return milder, "xformers still imports, without its compiled kernels"
    evaluates = job.without_assumptions().facts.get("evaluation") is True
    if (package, fault.kind) == ("torch", "numpy-1") and not evaluates:
        return milder, "torch still trains, and fails when it converts to or from NumPy, as an evaluation does"
    return severity, reason


def fault_finding(
    fault: BinaryFault, environment: Environment, severity: Severity, evidence: tuple[str, ...]
) -> Finding:
    finding_id, title, explanation, fixes = _describe(fault, environment)
    return Finding(
        id=finding_id,
        subjects=_subjects(fault, environment),
        severity=severity,
        certainty="known",
        title=title,
        explanation=explanation,
        evidence=evidence,
        fixes=fixes,
    )


def _subjects(fault: BinaryFault, environment: Environment) -> tuple[str, ...]:
    """The package, and what it cannot load with."""
    package, needed = named(fault.package, environment), next(iter(fault.needs), "")
    match fault.kind:
        case "numpy-1":
            return (package,)
        case "system-library":
            return package, "glibc" if needed.startswith("GLIBC_") else "libstdc++"
        case "cuda-missing":
            return package, needed
        case "cuda-symbols":
            return package, cuda_wheel_of(needed) or "cuda-runtime"
        case "cuda-shadowed":
            return (fault.found or "",)
    return package, named("torch", environment)


def _describe(fault: BinaryFault, environment: Environment) -> tuple[str, str, str, tuple[Fix, ...]]:
    package, first = named(fault.package, environment), next(iter(fault.needs), "")
    subject = package or "A compiled package"
    wheel = cuda_wheel_of(first) or "cuda-runtime"
    match fault.kind:
        case "numpy-1":
            return (
                BUILT_FOR_NUMPY_1,
                f"{subject} is built for NumPy 1, and NumPy 2 is installed",
                "NumPy 2 changed its binary interface. What was compiled against NumPy 1 fails as soon as it uses it.",
                cures.numpy_cures(fault.package, environment),
            )
        case "system-library":
            return _system_library(fault, subject, first)
        case "cuda-missing":
            return (
                "cuda-library-missing",
                f"{subject} cannot find {first}",
                "The CUDA libraries come in NVIDIA's own wheels. This one was left out, is of another CUDA release, "
                "or was deleted along with a wheel that shared its folder.",
                (cures.cuda_wheel(wheel, environment), Fix(f"Put the folder that holds {first} on LD_LIBRARY_PATH")),
            )
        case "cuda-symbols":
            folder, _, _ = (fault.found or "").rpartition("/")
            fixes = [cures.cuda_wheel(wheel, environment, lacks_symbol=True)]
            if fault.place or not fault.found:
                fixes.insert(0, cures.unshadow(wheel, folder or None, fault.place))
            return (
                "cuda-library-mismatch",
                f"The {wheel} library that loads is not the one {package or 'torch'} is built for",
                "Another release of it is found first, or has been installed over the right one, and lacks a function.",
                tuple(fixes),
            )
        case "cuda-shadowed":
            return (
                "cuda-library-shadowed",
                f"{fault.found} hides the CUDA libraries that came with torch",
                "The linker finds these first. Releases that are mixed may fail only once the GPU is at work.",
                (cures.unshadow(wheel, fault.found, fault.place),),
            )
    torch = named("torch", environment) if "torch" in environment.packages else "this torch"
    return (
        BUILT_FOR_ANOTHER_TORCH,
        f"{subject} is not built for {torch}",
        f"{_why_unfit(fault, first)} A compiled extension loads only beside the torch that it was built for.",
        cures.matching_build(fault.package, environment, first),
    )


def _why_unfit(fault: BinaryFault, first: str) -> str:
    match fault.kind:
        case "torch-backend":
            device = next((name for key, name in _DEVICES.items() if f"_{key}" in first), "a GPU")
            return f"It is built for {device}, and this torch is not."
        case "cuda-major":
            return "It is built for another release of CUDA than torch is."
        case "cxx-abi":
            return "It is compiled with the other C++ ABI (_GLIBCXX_USE_CXX11_ABI)."
    return "It is built for another release of torch."


def _system_library(fault: BinaryFault, package: str, version: str) -> tuple[str, str, str, tuple[Fix, ...]]:
    rebuild = Fix(f"Install a build of {fault.package or 'it'} for this system: an older wheel, or one compiled here")
    if version.startswith("GLIBC_"):
        library, fixes = "glibc", [rebuild, Fix(f"Run in a container with glibc {version[6:]} or newer")]
    else:
        library = "libstdc++"
        command = "conda install --freeze-installed -c conda-forge libstdcxx-ng"
        fixes = [Fix(f"Get a newer libstdc++: {command}, or load a newer gcc"), rebuild]
        if fault.place:
            fixes.insert(0, cures.unshadow(library, (fault.found or "").rpartition("/")[0], fault.place))
    return (
        "system-library-too-old",
        f"{package} needs a newer {library} than it gets here",
        f"It was compiled on a newer system, and asks for {version}.",
        tuple(fixes),
    )


def _evidence(fault: BinaryFault, environment: Environment) -> Iterator[str]:
    needs = ", ".join(fault.needs) + (f" and {more} more" if (more := fault.count - len(fault.needs)) > 0 else "")
    build = environment.torch_build
    yield {
        "torch-symbols": f"{fault.file} needs symbols that torch lacks: {needs}",
        "cxx-abi": f"{fault.file} needs symbols that torch lacks: {needs}",
        "torch-backend": f"{fault.file} needs {needs}, which this torch does not have",
        "cuda-major": f"{fault.file} needs {needs}; torch is built for CUDA {build.version if build else '?'}",
        "cuda-missing": f"not found: {needs}",
        "cuda-symbols": f"{fault.file} needs {needs}, which {fault.found} lacks",
        "cuda-shadowed": f"found through {fault.place}: {needs}",
        "system-library": f"{fault.file} needs {needs}, which {fault.found} lacks",
        "numpy-1": f"{fault.file} is compiled against NumPy 1; {named('numpy', environment)} is installed",
    }[fault.kind]
    for unmet in environment.unmet_requirements:
        if unmet.package == fault.package and unmet.needs in ("torch", "numpy"):
            yield f"{named(unmet.package, environment)} requires {unmet.needs}{unmet.specifier}"
