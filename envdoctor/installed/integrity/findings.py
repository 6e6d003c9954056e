"""Findings about installs that are damaged, doubled or hidden."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.installed.binaries.fixes import named, names, reinstall
from envdoctor.libraries.usage import consequence
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix, Severity
from envdoctor.model.ids import BUILT_FOR_ANOTHER_PYTHON
from envdoctor.model.installs import Damage
from envdoctor.model.job import Job
from envdoctor.model.versions import numbers

FILES_MISSING = "files-missing"
DAMAGE_IDS = {
    "missing-files": FILES_MISSING,
    "other-python": BUILT_FOR_ANOTHER_PYTHON,
    "two-records": "installed-twice",
    "overwritten": "files-overwritten",
    "local-file": "local-file-shadows-library",
    "hidden-copy": "copy-hides-library",
    "pip-and-conda": "installed-by-pip-and-conda",
}
# These put another release in the place of the one that was meant. That is fatal only if that release does not work.
_SWAPS_THE_RELEASE = ("two-records", "overwritten", "hidden-copy")


def damage_findings(environment: Environment, job: Job, others: Sequence[Finding]) -> Iterator[Finding]:
    """`others` may show that the release which the damage left in place is one that cannot work."""
    model = job.without_assumptions().facts.get("model_type")
    for damage in environment.damage:
        severity: Severity = "warning"
        reasons = []
        if damage.breaks:
            severity, reason = consequence(damage.breaks, environment, job)
            reasons = [f"importing {' or '.join(damage.breaks[:2])} fails because of it", reason]
        elif damage.kind == "missing-files" and model and not _model_files(str(model)).isdisjoint(damage.paths):
            severity, reasons = "error", [f"model_type={model}, from {job.sources['model_type']}"]
        elif damage.kind == "missing-files":
            reasons = ["no import at the start of a fine-tune is known to need them"]
        elif damage.kind in _SWAPS_THE_RELEASE and (effect := _error_about(damage.package, others)):
            severity, reasons = "error", [f"as a result: {effect.title}"]
        elif damage.kind == "pip-and-conda":
            severity = "info"  # it does no harm until conda next changes the environment
        finding = damage_finding(damage, environment, severity)
        yield replace(finding, evidence=(*finding.evidence, *reasons))


def _model_files(model: str) -> set[str]:
    """Those that loading the model is sure to import."""
    names = ("__init__", f"modeling_{model}", f"configuration_{model}")
    return {f"transformers/models/{model}/{name}.py" for name in names}


def _error_about(package: str, findings: Sequence[Finding]) -> Finding | None:
    """An error that another release of the package would cure."""
    errors = (finding for finding in findings if finding.severity == "error")
    return next((each for each in errors if any(package in fix.packages_installed for fix in each.fixes)), None)


def damage_finding(damage: Damage, environment: Environment, severity: Severity) -> Finding:
    title, explanation, evidence, fixes = _describe(damage, environment)
    return Finding(
        id=DAMAGE_IDS[damage.kind],
        subjects=(named(damage.package, environment), *damage.versions, damage.place or ""),
        severity=severity,
        certainty="known",
        title=title,
        explanation=explanation,
        evidence=(evidence,),
        fixes=fixes,
    )


def _describe(damage: Damage, environment: Environment) -> tuple[str, str, str, tuple[Fix, ...]]:
    name, package, again = damage.package, named(damage.package, environment), reinstall(damage.package, environment)
    paths = ", ".join(damage.paths) + (f" and {more} more" if (more := damage.count - len(damage.paths)) > 0 else "")
    used, other, *_ = *damage.versions, "", ""
    match damage.kind:
        case "missing-files":
            return (
                f"{package} has lost some of its files",
                "An install or uninstall was cut short, a disk was full, or files were purged. pip does not notice.",
                f"missing, empty or cut short: {paths}",
                (again,),
            )
        case "other-python":
            return (
                f"{package} is compiled for another Python than {environment.python}",
                "Its folder was copied from another environment, or the interpreter was replaced under it.",
                f"this Python does not load {paths}",
                (again,),
            )
        case "overwritten":
            return (
                f"The files of {name} are not those of {package}",
                "Another release was copied over it, so its recorded version says nothing of the code that runs.",
                f"changed since it was installed: {paths}",
                (again,),
            )
        case "two-records":
            return (
                f"{name} is installed twice in one folder, as {used} and {other}",
                "One release was put over another that was not removed. Their files are mixed, and a library that "
                f"asks for the version of {name} may be told either.",
                f"found {paths}; the files match {used} best",
                (_afresh(damage, environment),),
            )
        case "pip-and-conda":
            return (
                f"{name} is installed by pip as {used} and by conda as {other}",
                "conda does not know that pip replaced its files, and will mix the two at its next update.",
                f"conda-meta still records {name} {other}",
                (Fix(f"Build the environment afresh, with {name} from conda or from pip alone"),),
            )
        case "hidden-copy":
            where = f"the {damage.place}" if damage.place != "PYTHONPATH" else damage.place
            copy, hidden = (f"{name} {used}", f"{name} {other}") if used else (f"A copy of {name}", package)
            return (
                f"{copy} in {where} hides {hidden}",
                "Python imports the first copy on its path, so installing into the environment changes nothing.",
                f"the copy in use is in {paths}",
                _uncover(damage),
            )
    return (
        f"{paths} is imported in place of {name}",
        f"Python looks in the {damage.place} first, so every library that imports {name} gets this instead.",
        f"{paths} is in the {damage.place}",
        (Fix(f"Rename {paths}, so that it is not taken for {name}"),),
    )


def _afresh(damage: Damage, environment: Environment) -> Fix:
    """The newest of the recorded releases, into a folder that is clear of them all."""
    newest = max(damage.versions, key=numbers, default="")
    fix = reinstall(damage.package, replace(environment, packages=environment.packages | {damage.package: newest}))
    summary = f"Uninstall {damage.package} until none is left, then install {newest}"
    return replace(fix, summary=summary, remove=names(damage.package))


def _uncover(damage: Damage) -> tuple[Fix, ...]:
    path = next(iter(damage.paths), "")
    remove = Fix(f"Remove the copy of {damage.package} in {path}, unless you mean to use it")
    if damage.place == "user site":
        return Fix(f"Ignore the user site and its {damage.package}", env={"PYTHONNOUSERSITE": "1"}), remove
    if damage.place == "PYTHONPATH":
        return Fix(f"Take the other {damage.package} off PYTHONPATH", env={"PYTHONPATH": None}), remove
    return (remove,)
