"""Findings about installs that are damaged, doubled or shadowed."""

from collections.abc import Sequence

from msgspec.structs import replace

from envdoctor.installed.binaries.fixes import as_requirements, reinstall
from envdoctor.installed.ids import DAMAGE_IDS
from envdoctor.installed.messages import abridged, location_name, with_version
from envdoctor.libraries.usage import broken_import_severity
from envdoctor.model.environment import TRAINER, Environment
from envdoctor.model.finding import Finding, Fix, Severity
from envdoctor.model.installs import Damage, DamageKind
from envdoctor.model.job import Job
from envdoctor.model.versions import numbers

# These put another release in the place of the one that was meant. That is fatal only if that release does not work.
_SWAPS_THE_RELEASE: tuple[DamageKind, ...] = ("two-records", "overwritten", "hidden-copy")


def judge_damage(damage: Damage, environment: Environment, job: Job, others: Sequence[Finding]) -> Finding:
    """Returns the finding for damage, with the severity that it has for this job.

    The `others` may show that the release which the damage left in place is one that cannot work.
    """
    severity, reasons = _severity(damage, environment, job, others)
    finding = damage_finding(damage, environment)
    return replace(finding, severity=severity, evidence=(*finding.evidence, *reasons))


def _severity(
    damage: Damage, environment: Environment, job: Job, others: Sequence[Finding]
) -> tuple[Severity, list[str]]:
    """Returns the severity, and the evidence for it."""
    if damage.breaks:
        severity, reason = broken_import_severity(damage.breaks, environment, job)
        libraries = ["transformers' Trainer" if name == TRAINER else name for name in damage.breaks[:2]]
        return severity, [f"as a result, {' and '.join(libraries)} cannot be imported", reason]
    if damage.kind == "missing-files":
        model_type = job.without_assumptions().facts.get("model_type")
        if model_type and not _model_files(str(model_type)).isdisjoint(damage.paths):
            return "error", [f"model_type={model_type}, from {job.sources['model_type']}, needs one of these files"]
        return "warning", ["training does not appear to import these files when it starts"]
    if damage.kind in _SWAPS_THE_RELEASE and (effect := _error_fixed_by_installing(damage.package, others)):
        return "error", [f"as a result: {effect.title}"]
    if damage.kind == "pip-and-conda":
        return "info", []  # it does no harm until conda next changes the environment
    return "warning", []


def _model_files(model_type: str) -> set[str]:
    """Returns the files of transformers that loading this type of model is sure to import."""
    names = ("__init__", f"modeling_{model_type}", f"configuration_{model_type}")
    return {f"transformers/models/{model_type}/{name}.py" for name in names}


def _error_fixed_by_installing(package: str, findings: Sequence[Finding]) -> Finding | None:
    for finding in findings:
        if finding.severity == "error" and any(package in fix.packages_installed for fix in finding.fixes):
            return finding
    return None


def damage_finding(damage: Damage, environment: Environment) -> Finding:
    """Returns the finding for damage as an error, which is what it is once a job has failed on it."""
    name, release = damage.package, with_version(damage.package, environment)
    paths, location = abridged(damage.paths, damage.count), location_name(damage.place)
    active_version, other_version, *_ = *damage.versions, "", ""
    subjects = (release, *damage.versions, damage.place or "")
    fixes: tuple[Fix, ...] = (reinstall(name, environment),)
    match damage.kind:
        case "missing-files":
            title = f"{release} has lost some of its files"
            explanation = (
                "An install or uninstall was interrupted, a disk was full, or files were purged. pip does not notice."
            )
            evidence = f"missing, empty or truncated: {paths}"
        case "other-python":
            title = f"{release} is compiled for another Python than {environment.python or 'this one'}"
            explanation = "Its folder was copied from another environment, or the interpreter was replaced afterwards."
            evidence = f"this Python cannot load {paths}"
        case "overwritten":
            title = f"The files of {name} are not those of {release}"
            explanation = "Another release was copied over it, so its recorded version is not the one that runs."
            evidence = f"changed since it was installed: {paths}"
        case "two-records":
            title = f"{name} is installed twice in one folder, as {active_version} and {other_version}"
            explanation = (
                "One release was installed over another that was not removed. Their files are mixed, and a library "
                f"that asks for the version of {name} may get either."
            )
            evidence = f"found {paths}; the files match {active_version} best"
            fixes = (_clean_reinstall(damage, environment),)
        case "pip-and-conda":
            title = f"{name} is installed by pip as {active_version} and by conda as {other_version}"
            explanation = "conda does not know that pip replaced its files, and will mix the two at its next update."
            evidence = f"conda-meta still records {name} {other_version}"
            fixes = (Fix(f"Recreate the environment, and install {name} with either conda or pip, not both"),)
        case "hidden-copy":
            if active_version:
                title = f"{name} {active_version} in {location} hides {name} {other_version}"
            else:
                title = f"A copy of {name} in {location} hides {release}"
            explanation = (
                "Python imports the first copy on its path, so installing into the environment changes nothing."
            )
            evidence = f"the copy in use is in {paths}"
            fixes = _hidden_copy_fixes(damage)
        case "local-file":
            subjects += damage.paths  # each file has to be renamed, even if two shadow modules of one package
            title = f"{paths} is imported in place of {name}"
            explanation = f"Python finds it first on its path, so every library that imports {name} gets it instead."
            evidence = f"{paths} is in {location}"
            fixes = (Fix(f"Rename {paths}, so that it is not taken for {name}"),)
    return Finding(
        id=DAMAGE_IDS[damage.kind],
        subjects=subjects,
        severity="error",
        certainty="known",
        title=title,
        explanation=explanation,
        evidence=(evidence,),
        fixes=fixes,
    )


def _clean_reinstall(damage: Damage, environment: Environment) -> Fix:
    """Returns the fix that removes all the recorded releases, and then installs the newest of them."""
    newest = max(damage.versions, key=numbers, default="")
    fix = reinstall(damage.package, replace(environment, packages=environment.packages | {damage.package: newest}))
    summary = f"Uninstall {damage.package} until no copy is left, then install {newest}"
    return replace(fix, summary=summary, remove=as_requirements(damage.package))


def _hidden_copy_fixes(damage: Damage) -> tuple[Fix, ...]:
    name, path = damage.package, next(iter(damage.paths), "")
    remove = Fix(f"Remove the copy of {name} in {path}, unless you mean to use it")
    if damage.place == "user site":
        return Fix(
            f"Ignore the user site-packages, which holds the other {name}", env={"PYTHONNOUSERSITE": "1"}
        ), remove
    if damage.place == "PYTHONPATH":
        return Fix(f"Take the other {name} off PYTHONPATH", env={"PYTHONPATH": None}), remove
    return (remove,)
