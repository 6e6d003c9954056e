"""Everything that the installed files, or failing those their versions, say is wrong."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from envdoctor.installed.binaries.findings import binary_findings
from envdoctor.installed.binaries.kernels import kernel_findings
from envdoctor.installed.binaries.versions import two_generations, version_findings
from envdoctor.installed.integrity.findings import FILES_MISSING, damage_findings
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding
from envdoctor.model.ids import NAME_MISSING
from envdoctor.model.installs import cuda_wheel_of
from envdoctor.model.job import Job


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


def with_install_findings(environment: Environment, job: Job, others: Sequence[Finding]) -> list[Finding]:
    """Both. While files that the job imports are lost, a missing name says nothing about the releases."""
    own = install_findings(environment, job, others)
    lost = any((each.id, each.severity) == (FILES_MISSING, "error") for each in own)
    return [*own, *(each for each in others if not (lost and each.id == NAME_MISSING))]


def without_explained_requirements(environment: Environment) -> Environment:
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
    """A rule named PACKAGE-ID is this finding for one package. The two merge, and the rule keeps its id."""
    rule = next((each for each in others if each.id == f"{package}-{finding.id}"), None)
    return replace(finding, id=rule.id, title=rule.title, also=(finding.id,)) if rule else finding


def _is_lost_wheel(package: str, environment: Environment) -> bool:
    """Is it a wheel of NVIDIA's that is already reported, as the library that torch cannot find?"""
    missing = (each.needs[0] for each in environment.binary_faults or () if each.kind == "cuda-missing" and each.needs)
    return any(re.fullmatch(rf"nvidia-{cuda_wheel_of(library)}(-cu\d+)?", package) for library in missing)
