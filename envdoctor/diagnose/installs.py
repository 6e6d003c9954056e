"""Everything that the installed files, or failing those their versions, say is wrong."""

from collections.abc import Sequence

from msgspec.structs import replace

from envdoctor.diagnose.binaries import binary_findings
from envdoctor.diagnose.binary_versions import version_findings
from envdoctor.diagnose.damage import damage_findings
from envdoctor.diagnose.kernels import kernel_findings
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding
from envdoctor.model.installs import cuda_wheel_of
from envdoctor.model.job import Job


def install_findings(environment: Environment, job: Job, others: Sequence[Finding]) -> list[Finding]:
    """Damage comes first, since it may be the cause of the rest and of the `others`."""
    compiled = [
        *binary_findings(environment, job),
        *version_findings(environment, job),
        *kernel_findings(environment, job),
    ]
    compiled = [_under_its_rule(finding, others) for finding in compiled]
    # A wheel of NVIDIA's that has lost its library is already reported, as what torch cannot find.
    wheels = {f"nvidia-{wheel}" for wheel in _lost_wheels(environment)}
    damage = tuple(each for each in environment.damage if each.package.rsplit("-cu1", 1)[0] not in wheels)
    return [*damage_findings(replace(environment, damage=damage), job, [*compiled, *others]), *compiled]


def with_install_findings(environment: Environment, job: Job, others: Sequence[Finding]) -> list[Finding]:
    """Both, less the names that are missing only because their files are."""
    own = install_findings(environment, job, others)
    lost = [each.title.partition(" has ")[0] for each in own if (each.id, each.severity) == ("files-missing", "error")]
    effects = [each for each in others if any(f"{package} lacks" in each.title for package in lost)]
    return [*own, *(each for each in others if each not in effects)]


def _under_its_rule(finding: Finding, others: Sequence[Finding]) -> Finding:
    """A rule named PACKAGE-ID is this finding for one package. The two merge, and the rule keeps its id."""
    rule_id = f"{finding.title.partition(' ')[0]}-{finding.id}"
    rule = next((each for each in others if each.id == rule_id), None)
    return replace(finding, id=rule.id, title=rule.title, also=(finding.id,)) if rule else finding


def without_explained_requirements(environment: Environment) -> Environment:
    """Less the unmet requirements that a finding about binaries already has as its cause."""
    faulty = {
        (each.package, "numpy" if each.kind == "numpy-1" else "torch") for each in environment.binary_faults or ()
    }
    wheels = {f"nvidia-{wheel}" for wheel in _lost_wheels(environment)}
    unmet = tuple(
        each
        for each in environment.unmet_requirements
        if (each.package, each.needs) not in faulty and each.needs.rsplit("-cu1", 1)[0] not in wheels
    )
    return replace(environment, unmet_requirements=unmet)


def _lost_wheels(environment: Environment) -> set[str | None]:
    faults = (each for each in environment.binary_faults or () if each.kind == "cuda-missing")
    return {cuda_wheel_of(each.needs[0]) for each in faults if each.needs}
