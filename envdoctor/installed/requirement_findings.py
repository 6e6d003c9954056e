"""Findings from the requirements that installed packages declare."""

import re
from collections.abc import Iterable

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier
from packaging.utils import canonicalize_name

from envdoctor.installed.messages import with_version
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.libraries.usage import severity_if_unused, why_loaded
from envdoctor.model.environment import Environment, UnmetRequirement
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Fix, Severity, worst
from envdoctor.model.ids import UNMET_REQUIREMENT
from envdoctor.model.job import Job
from envdoctor.model.versions import Placement, numbers, parse_range, place

UNMET_ELSEWHERE = "unmet-requirement-elsewhere"
_MAX_LISTED = 10
_OPTIONAL = packages_with(Trait.OPTIONAL)
_CHANGES_FAST = packages_with(Trait.CHANGES_FAST)
# Their first number is a date, or rises without breaking much. What NumPy 2 breaks has checks of its own.
_MAJOR_RELEASES_ARE_SAFE = re.compile(
    r"fsspec|packaging|setuptools|pillow|pyarrow|protobuf|regex|certifi|pytz|rich|numpy"
)
# How a failed import, and the version checks that transformers makes as it loads, name a package.
_NAMED_PACKAGE = re.compile(
    r"No module named '(\w+)|cannot import name '\w+' from '(\w+)|^module '(\w+)\S* has no attribute"
    r"|^([\w.-]+)[<>=!~]\S* is required|The '([\w.-]+)\S*' distribution"
)


def requirement_findings(environment: Environment, job: Job) -> list[Finding]:
    """Returns a finding for each package that does not meet the training stack's needs, and a note for the rest."""
    in_stack = [unmet for unmet in environment.unmet_requirements if unmet.in_training_stack]
    findings = []
    for name in dict.fromkeys(unmet.needs for unmet in in_stack):
        severities = [_severity(unmet, environment, job) for unmet in in_stack if unmet.needs == name]
        findings.append(replace(requirement_finding(name, environment), severity=worst(*severities)))
    if others := [unmet for unmet in environment.unmet_requirements if not unmet.in_training_stack]:
        findings.append(
            Finding(
                id=UNMET_ELSEWHERE,
                severity="info",
                certainty="known",
                title="Packages outside the training stack have unmet requirements",
                explanation="They matter only if your job imports these packages. `pip check` lists them all.",
                evidence=_evidence(others[:_MAX_LISTED], environment),
            )
        )
    return findings


def _severity(unmet: UnmetRequirement, environment: Environment, job: Job) -> Severity:
    """Returns a warning only if the job is likely to be affected."""
    if environment.job_imports(unmet.package) is False or _is_only_a_precaution(unmet, environment):
        return "info"
    if unmet.package in _OPTIONAL and not why_loaded(unmet.package, environment, job):
        return severity_if_unused(environment, job)
    return "warning"


def _is_only_a_precaution(unmet: UnmetRequirement, environment: Environment) -> bool:
    """Whether the broken bound probably only marks what was tested, as a ceiling or a pin often does.

    A floor stands for something that the package uses, so it is never a precaution.
    """
    installed = environment.packages.get(unmet.needs)
    if installed is None:
        return False
    if unmet.needs.startswith(("nvidia-", "cuda-")):  # their symbols are checked instead
        return True
    try:
        clauses = list(parse_range(unmet.specifier))
    except InvalidSpecifier:  # from a report that was edited by hand
        return False
    broken = [clause for clause in clauses if place(installed, str(clause)) is Placement.OUTSIDE]
    if not broken:
        return False
    version = numbers(installed)
    if all(clause.operator == "==" and numbers(clause.version)[:2] == version[:2] for clause in broken):
        return True  # only the patch release differs from the pin
    is_too_new = all(clause.operator != "!=" and version >= numbers(clause.version) for clause in broken)
    if not is_too_new or unmet.needs in _CHANGES_FAST:
        return False
    # `<2` keeps out a major release. `<1.5` does so only if 2 is what is installed.
    ceilings = [numbers(clause.version) for clause in broken]
    is_later_major = any(version[:1] > ceiling[:1] or not any(ceiling[1:]) for ceiling in ceilings)
    return not is_later_major or bool(_MAJOR_RELEASES_ARE_SAFE.fullmatch(unmet.needs))


def requirement_finding(name: str, environment: Environment) -> Finding:
    """Returns the warning that this package is missing, or is not a release that the training stack accepts."""
    requirements = [
        unmet for unmet in environment.unmet_requirements if unmet.in_training_stack and unmet.needs == name
    ]
    dependents = list(dict.fromkeys(unmet.package for unmet in requirements))
    who_requires = f"{' and '.join(dependents)} {'require' if len(dependents) > 1 else 'requires'}"
    installed = environment.packages.get(name)
    if installed:
        title = f"{name} {installed} is not what {who_requires}"
    else:
        title = f"{who_requires} {name}, which is not installed"
    try:
        wanted = str(Requirement(name + ",".join(unmet.specifier for unmet in requirements if unmet.specifier)))
        fixes: tuple[Fix, ...] = (Fix(f"Install the {name} that {who_requires}", install=(wanted,)),)
    except InvalidRequirement:  # from a report that was edited by hand
        fixes = ()
    return Finding(
        id=UNMET_REQUIREMENT,
        subjects=(name, installed or "", *dependents),
        severity="warning",
        certainty="known",
        title=title,
        explanation="A package's declared requirement is not met, so its maintainers do not expect this to work.",
        evidence=_evidence(requirements, environment),
        fixes=fixes,
    )


def requirement_failure_finding(failure: Failure, environment: Environment) -> Finding | None:
    """Explains a failure by an unmet requirement, if it names the required package and arose in the requiring one."""
    for link in reversed(failure.chain()):
        if match := _NAMED_PACKAGE.search(link.message):
            name = canonicalize_name(next(filter(None, match.groups())))
            in_traceback = {canonicalize_name(frame.file.partition("/")[0]) for frame in link.frames}
            for unmet in environment.unmet_requirements:
                if unmet.in_training_stack and unmet.needs == name and unmet.package in in_traceback:
                    return requirement_finding(name, environment)
    return None


def _evidence(requirements: Iterable[UnmetRequirement], environment: Environment) -> tuple[str, ...]:
    return tuple(
        f"{with_version(unmet.package, environment)} requires {unmet.needs}{unmet.specifier}; "
        f"{environment.packages.get(unmet.needs, 'none')} is installed"
        for unmet in requirements
    )
