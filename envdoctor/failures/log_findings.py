"""Turns the failures in a log into findings, and joins them with the findings of the static checks."""

import re

from msgspec.structs import replace

from envdoctor.failures.explain import UNEXPLAINED, explanations, unexplained_finding
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.failure import Failure, Log
from envdoctor.model.finding import Finding
from envdoctor.model.ids import CHECK_CRASHED, UNMET_REQUIREMENT, WRONG_BUILD
from envdoctor.model.job import Job
from envdoctor.model.merge import absorb
from envdoctor.model.rule import Rules
from envdoctor.rulebook.symptoms import hides_its_cause

_MAX_ALTERNATIVES = 2
_UNKNOWN_CAUSE = (
    "This is the root failure in the log, and envdoctor does not know its cause. To ask for help, run "
    "`envdoctor report --log LOG` where the job ran. It writes a bug report with the details that maintainers need."
)


def log_findings(log: Log, rules: Rules, environment: Environment, job: Job, static: list[Finding]) -> list[Finding]:
    """Returns the causes of the log's failures, the root's first, and then the problems and crashes among `static`."""
    findings = _root_findings(log, rules, environment, job)
    findings[0] = _prefer_fuller_static_finding(findings[0], static)
    for other in log.others:
        # Other ranks fail in many ways once one has died, so such a failure is reported only if its cause is known.
        causes = explanations(other, rules, environment, job)
        if causes and _is_new_cause(causes[0], findings):
            findings.append(_with_evidence(causes[0], f"another failure in {log.source}: {other.root.headline}"))
    if log.survived:
        findings = [_at_most_a_warning(finding) for finding in findings]
    elif log.failure and (findings[0].id == UNEXPLAINED or hides_its_cause(log.failure.root)):
        findings = [*_static_suspects(log.failure, static)[:1], *findings]
    return absorb(findings, [found for found in static if found.severity != "info" or found.id == CHECK_CRASHED])


def _is_new_cause(cause: Finding, findings: list[Finding]) -> bool:
    """Whether the cause is not among the findings. All unexplained failures count as one, since ranks have many."""
    if cause.id == UNEXPLAINED:
        return UNEXPLAINED not in {finding.id for finding in findings}
    return cause.identity not in {finding.identity for finding in findings}


def _root_findings(log: Log, rules: Rules, environment: Environment, job: Job) -> list[Finding]:
    """Returns the best explanation of the root failure and its alternatives, or else an unexplained failure."""
    failure = log.failure
    where = f"in {log.source} (the program kept running afterwards)" if log.survived else f"in {log.source}"
    # General advice is tried only after no clue has given a cause.
    attempts = [(failure, False), *((clue, False) for clue in log.clues), (failure, True)]
    for symptom, last_resorts in attempts:
        if symptom and (causes := explanations(symptom, rules, environment, job, last_resorts=last_resorts)):
            evidence = [f"{where}: {(failure or symptom).root.headline}"]
            if failure and symptom is not failure:
                causes = [replace(cause, certainty="likely") for cause in causes]
                evidence.append(_clue_evidence(symptom))
            return [_with_evidence(cause, *evidence) for cause in (causes[0], *_alternatives(causes))]
    if failure is None:
        raise EnvdoctorError(
            f"no failure was found in {log.source}. envdoctor looks for a traceback, an error message, a killed "
            "process, or a loss that is NaN or zero. To check the versions in the file, run: envdoctor --from FILE"
        )
    finding = unexplained_finding(failure, where, _UNKNOWN_CAUSE)
    if log.clues and log.clues[0].exception:
        finding = _with_evidence(finding, _clue_evidence(log.clues[0]))
    return [finding]


def _clue_evidence(clue: Failure) -> str:
    return f"a related error in the same log: {clue.root.headline}"


def _prefer_fuller_static_finding(finding: Finding, static: list[Finding]) -> Finding:
    """Replaces a guess with the static error of the same id, if that offers the same fixes and more.

    A bare message may not say which package requires another. The versions do, and changing that one is a second fix.
    """
    installs = {fix.install for fix in finding.fixes if fix.install}
    if not installs or finding.certainty != "likely":
        return finding
    for other in static:
        if other.id == finding.id and other.severity == "error" and installs < {fix.install for fix in other.fixes}:
            from_log = finding.evidence[-1]
            return _with_evidence(replace(other, certainty="likely"), from_log)
    return finding


def _static_suspects(failure: Failure, static: list[Finding]) -> list[Finding]:
    """Returns the static findings that may have caused an unexplained failure, those that it mentions first."""
    words = _words_in(failure)

    def is_mentioned(finding: Finding) -> bool:
        packages = finding.fixes[0].packages_changed
        return any(words.issuperset(package.split("-")) for package in packages)

    root = failure.root
    is_import_error = root.exception in ("ImportError", "ModuleNotFoundError")
    is_in_user_code = bool(root.frames) and "/" not in root.frames[-1].file
    fixable = [finding for finding in static if finding.fixes]
    suspects = []
    if is_import_error or not is_in_user_code:
        suspects += [finding for finding in fixable if finding.severity == "error"]
    if hides_its_cause(root):  # it names no package, so any extension that cannot load may be the cause
        suspects += [finding for finding in fixable if finding.severity != "error" and finding.id in WRONG_BUILD]
    elif is_import_error:
        minor = [finding for finding in fixable if finding.severity == "warning" or finding.id == UNMET_REQUIREMENT]
        suspects += filter(is_mentioned, minor)
    suspicion = f"this may have caused the failure in the log: {root.headline}"
    return [
        replace(suspect, severity="error", certainty="likely", evidence=(suspicion, *suspect.evidence))
        for suspect in sorted(suspects, key=is_mentioned, reverse=True)
    ]


def _words_in(failure: Failure) -> set[str]:
    """Returns the lower-case words in the messages and file names of a failure and its causes."""
    texts = []
    for link in failure.chain():
        texts += [link.message, *(frame.file for frame in link.frames)]
    return set(re.findall(r"[a-z0-9]+", " ".join(texts).lower()))


def _alternatives(causes: list[Finding]) -> list[Finding]:
    """Returns the next best causes as warnings, if the first is uncertain. Each must call for a different fix."""
    best, *others = causes
    if best.certainty != "likely":
        return []
    alternatives = []
    offered = [_first_fix_key(best)]
    for cause in others:
        if _first_fix_key(cause) not in offered:
            offered.append(_first_fix_key(cause))
            alternatives.append(replace(cause, severity="warning", certainty="likely"))
    return alternatives[:_MAX_ALTERNATIVES]


def _first_fix_key(finding: Finding) -> object:
    """Returns a value that is equal for two findings whose first fixes make the same change."""
    if not finding.fixes:
        return None
    fix = finding.fixes[0]
    if fix.install or fix.remove:
        return fix.install, fix.remove
    if fix.set or fix.env or fix.env_add:
        return fix.set, fix.env, fix.env_add
    return finding.id  # the fix is only advice, which has nothing to compare but its wording


def _at_most_a_warning(finding: Finding) -> Finding:
    return replace(finding, severity="warning") if finding.severity == "error" else finding


def _with_evidence(finding: Finding, *evidence: str) -> Finding:
    return replace(finding, evidence=(*finding.evidence, *evidence))
