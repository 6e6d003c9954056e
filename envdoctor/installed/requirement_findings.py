"""Findings from the requirements that installed packages declare."""

import re
from collections.abc import Iterable

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier
from packaging.utils import canonicalize_name

from envdoctor.libraries.table import Trait, packages_with
from envdoctor.libraries.usage import severity_if_unused, why_loaded
from envdoctor.model.environment import Environment, UnmetRequirement
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Fix, Severity, worst
from envdoctor.model.ids import UNMET_REQUIREMENT
from envdoctor.model.job import Job
from envdoctor.model.versions import Placement, numbers, parse_range, place

UNMET_ELSEWHERE = "unmet-requirement-elsewhere"
_LISTED = 10
_OPTIONAL = packages_with(Trait.OPTIONAL)
_CHANGES_FAST = packages_with(Trait.CHANGES_FAST)
# Their first number is a date, or rises with little that breaks. What NumPy 2 breaks has checks of its own.
_MAJOR_SAYS_LITTLE = re.compile(r"fsspec|packaging|setuptools|pillow|pyarrow|protobuf|regex|certifi|pytz|rich|numpy")
# How a failed import, and the version checks that transformers makes as it loads, name a package.
_NAMED_PACKAGE = re.compile(
    r"No module named '(\w+)|cannot import name '\w+' from '(\w+)|^module '(\w+)\S* has no attribute"
    r"|^([\w.-]+)[<>=!~]\S* is required|The '([\w.-]+)\S*' distribution"
)


def requirement_findings(environment: Environment, job: Job) -> list[Finding]:
    """One for each package that the training stack wants otherwise, and one note for all the rest."""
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
                evidence=_evidence(others[:_LISTED], environment),
            )
        )
    return findings


def _severity(unmet: UnmetRequirement, environment: Environment, job: Job) -> Severity:
    """A warning only where the job is likely to suffer."""
    if environment.job_imports(unmet.package) is False or _is_only_a_precaution(unmet, environment):
        return "info"
    if unmet.package in _OPTIONAL and not why_loaded(unmet.package, environment, job):
        return severity_if_unused(environment, job)
    return "warning"


def _is_only_a_precaution(unmet: UnmetRequirement, environment: Environment) -> bool:
    """A floor stands for something that a package uses. A ceiling or a pin often says only what was tested."""
    installed = environment.packages.get(unmet.needs)
    if installed is None:
        return False
    if unmet.needs.startswith(("nvidia-", "cuda-")):  # the symbols of these are checked instead
        return True
    try:
        clauses = list(parse_range(unmet.specifier))
    except InvalidSpecifier:  # from a report that was edited by hand
        return False
    broken = [each for each in clauses if place(installed, str(each)) is Placement.OUTSIDE]
    if all(each.operator == "==" and numbers(each.version)[:2] == numbers(installed)[:2] for each in broken):
        return bool(broken)
    version, ceilings = numbers(installed), [numbers(each.version) for each in broken]
    is_too_new = all(each.operator != "!=" for each in broken) and all(version >= each for each in ceilings)
    if not is_too_new or unmet.needs in _CHANGES_FAST:
        return False
    # `<2` keeps out a major release, and `<1.5` does so only once 2 is there.
    other_major = any(version[:1] > each[:1] or not any(each[1:]) for each in ceilings)
    return not other_major or bool(_MAJOR_SAYS_LITTLE.fullmatch(unmet.needs))


def requirement_finding(name: str, environment: Environment) -> Finding:
    wants = [unmet for unmet in environment.unmet_requirements if unmet.in_training_stack and unmet.needs == name]
    askers = " and ".join(dict.fromkeys(unmet.package for unmet in wants))
    installed = environment.packages.get(name)
    try:
        wanted = str(Requirement(name + ",".join(unmet.specifier for unmet in wants if unmet.specifier)))
        fixes: tuple[Fix, ...] = (Fix(f"Install the {name} that {askers} asks for", install=(wanted,)),)
    except InvalidRequirement:  # from a report that was edited by hand
        fixes = ()
    return Finding(
        id=UNMET_REQUIREMENT,
        subjects=(name, installed or "", askers),
        severity="warning",
        certainty="known",
        title=f"{name} {installed} is not what {askers} requires" if installed else f"{askers} requires {name}",
        explanation="A package's declared requirement is not met, so its makers do not expect this to work.",
        evidence=_evidence(wants, environment),
        fixes=fixes,
    )


def requirement_behind(failure: Failure, environment: Environment) -> Finding | None:
    """The unmet requirement whose package a failure names, if it arose inside the package that declares it."""
    for link in reversed(failure.chain()):
        if match := _NAMED_PACKAGE.search(link.message):
            name = canonicalize_name(next(filter(None, match.groups())))
            passed_through = {canonicalize_name(frame.file.partition("/")[0]) for frame in link.frames}
            for unmet in environment.unmet_requirements:
                if unmet.in_training_stack and unmet.needs == name and unmet.package in passed_through:
                    return requirement_finding(name, environment)
    return None


def _evidence(wants: Iterable[UnmetRequirement], environment: Environment) -> tuple[str, ...]:
    installed = environment.packages
    return tuple(
        f"{unmet.package} {installed.get(unmet.package)} requires {unmet.needs}{unmet.specifier}; "
        f"{installed.get(unmet.needs, 'none')} is installed"
        for unmet in wants
    )
