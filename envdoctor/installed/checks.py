"""The checks of the installed stack: missing libraries, declared requirements, binaries and damaged files."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from envdoctor.installed.binaries.findings import binary_findings
from envdoctor.installed.binaries.kernels import kernel_findings
from envdoctor.installed.binaries.versions import two_generations, version_findings
from envdoctor.installed.integrity.findings import DAMAGE_IDS, FILES_MISSING, damage_findings
from envdoctor.installed.missing_libraries import library_findings
from envdoctor.installed.requirement_findings import UNMET_ELSEWHERE, requirement_findings
from envdoctor.model.check import Check, Context, Outcome, Retraction
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding
from envdoctor.model.ids import (
    BITSANDBYTES_LIBRARY_MISSING,
    BUILT_FOR_ANOTHER_TORCH,
    BUILT_FOR_NUMPY_1,
    NAME_MISSING,
    UNMET_REQUIREMENT,
)
from envdoctor.model.installs import cuda_wheel_of
from envdoctor.model.job import Job

# Rules that describe, for one package, a fault that is also computed from the binaries.
SAME_AS_RULE = {
    ("pandas", BUILT_FOR_NUMPY_1): "pandas-built-for-numpy-1",
    ("pyarrow", BUILT_FOR_NUMPY_1): "pyarrow-built-for-numpy-1",
    ("torch", "cuda-library-missing"): "torch-cuda-library-missing",
    ("transformer-engine", BUILT_FOR_ANOTHER_TORCH): "transformer-engine-built-for-another-torch",
}
_BINARY_IDS = {
    BITSANDBYTES_LIBRARY_MISSING,
    BUILT_FOR_ANOTHER_TORCH,
    BUILT_FOR_NUMPY_1,
    "compiler-missing",
    "cuda-library-mismatch",
    "cuda-library-missing",
    "cuda-library-shadowed",
    "nvcc-mismatch",
    "nvcc-missing",
    "system-library-too-old",
    "two-cuda-generations",
}


def install_findings(environment: Environment, job: Job, others: Sequence[Finding]) -> list[Finding]:
    """Damage comes first, since it may be the cause of the rest and of the `others`."""
    by_package = [*binary_findings(environment, job), *version_findings(environment, job)]
    compiled = [
        *(_under_its_rule(package, finding, others) for package, finding in by_package),
        *two_generations(environment).values(),
        *kernel_findings(environment, job),
    ]
    damage = tuple(each for each in environment.damage if not _is_lost_wheel(each.package, environment))
    return [*damage_findings(replace(environment, damage=damage), job, [*compiled, *others]), *compiled]


def _check_installed_files(context: Context, earlier: Sequence[Finding]) -> Iterator[Outcome]:
    findings = install_findings(context.environment, context.job, earlier)
    yield from findings
    # While files that the job imports are lost, a missing name says nothing about the releases.
    if any(finding.id == FILES_MISSING and finding.severity == "error" for finding in findings):
        yield from (Retraction(finding) for finding in earlier if finding.id == NAME_MISSING)


def _check_missing_libraries(context: Context, _earlier: Sequence[Finding]) -> Iterable[Finding]:
    return library_findings(context.environment, context.job)


def _check_requirements(context: Context, _earlier: Sequence[Finding]) -> Iterable[Finding]:
    return requirement_findings(_without_explained_requirements(context.environment), context.job)


def _without_explained_requirements(environment: Environment) -> Environment:
    """Less the unmet requirements that a finding about binaries already has as its cause."""
    faulty = {
        (each.package, "numpy" if each.kind == "numpy-1" else "torch") for each in environment.binary_faults or ()
    }
    unmet = tuple(
        each
        for each in environment.unmet_requirements
        if (each.package, each.needs) not in faulty and not _is_lost_wheel(each.needs, environment)
    )
    return replace(environment, unmet_requirements=unmet)


def _under_its_rule(package: str, finding: Finding, others: Sequence[Finding]) -> Finding:
    """Gives a finding the identity of the rule that says the same, so that the two merge under the rule's id."""
    rule_id = SAME_AS_RULE.get((package, finding.id))
    rule = next((other for other in others if other.id == rule_id), None)
    if rule is None:
        return finding
    return replace(finding, id=rule.id, subjects=rule.subjects, title=rule.title, from_rule=True, also=(finding.id,))


def _is_lost_wheel(package: str, environment: Environment) -> bool:
    """Is it a wheel of NVIDIA's that is already reported, as the library that torch cannot find?"""
    missing = (each.needs[0] for each in environment.binary_faults or () if each.kind == "cuda-missing" and each.needs)
    return any(re.fullmatch(rf"nvidia-{cuda_wheel_of(library)}(-cu\d+)?", package) for library in missing)


MISSING_LIBRARIES = Check(
    subject="the libraries", run=_check_missing_libraries, ids=frozenset({"torch-missing", "library-missing"})
)
REQUIREMENTS = Check(
    subject="the requirements", run=_check_requirements, ids=frozenset({UNMET_REQUIREMENT, UNMET_ELSEWHERE})
)
INSTALLED_FILES = Check(
    subject="the installed files",
    run=_check_installed_files,
    ids=frozenset({*_BINARY_IDS, *DAMAGE_IDS.values()}),
    root_cause=True,
)
