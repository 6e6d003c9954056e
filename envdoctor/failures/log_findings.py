"""Findings from a log."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from envdoctor.failures.explain import UNEXPLAINED, explanations, unexplained
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.failure import Failure, Log
from envdoctor.model.finding import Finding
from envdoctor.model.ids import UNMET_REQUIREMENT, WRONG_BUILD
from envdoctor.model.job import Job
from envdoctor.model.merge import absorb
from envdoctor.model.rule import Rules
from envdoctor.rulebook.symptoms import hides_its_cause

_RUNNERS_UP = 2
_NO_RULE = (
    "This is the root failure, and no rule explains it. "
    "`envdoctor report --log LOG`, run where the job ran, writes a bug report with what maintainers ask for."
)


def log_findings(log: Log, rules: Rules, environment: Environment, job: Job, static: list[Finding]) -> list[Finding]:
    """What explains the log's failures, the root first; then the errors and warnings of the facts alone."""
    findings = _of_root(log, rules, environment, job)
    findings[0] = _completed(findings[0], static)
    for other in log.others:
        # Ranks that fail in the root's wake each do so in their own way, so only what is known is worth a finding.
        found = _seen(explanations(other, rules, environment, job)[:1], f"also in {log.source}: {other.root.headline}")
        findings += [each for each in found if each.id not in {kept.id for kept in findings}]
    if log.failure and (findings[0].id == UNEXPLAINED or hides_its_cause(log.failure.root)) and not log.survived:
        findings = [*_suspects(log.failure, static)[:1], *findings]
    if log.survived:
        findings = [replace(each, severity="warning") if each.severity == "error" else each for each in findings]
    return absorb(findings, [finding for finding in static if finding.severity != "info"])


def _of_root(log: Log, rules: Rules, environment: Environment, job: Job) -> list[Finding]:
    where = f"in {log.source}" + (", where the program went on after it" * log.survived)
    failure = log.failure
    # General advice comes into it only once no clue has given a cause.
    attempts = [(failure, False), *((clue, False) for clue in log.clues), (failure, True)]
    for suspect, last_resorts in attempts:
        if suspect and (found := explanations(suspect, rules, environment, job, last_resorts=last_resorts)):
            seen = [f"{where}: {(failure or suspect).root.headline}"]
            if failure and suspect is not failure:
                found = [replace(each, certainty="likely") for each in found]
                seen.append(f"beside it: {suspect.root.headline}")
            return _seen([found[0], *_runners_up(found)], *seen)
    if failure is None:
        raise EnvdoctorError(
            f"no failure was found in {log.source}. Expected a traceback, an error message, a signal or kill, "
            "or a loss that is NaN or zero. To check the versions in it, use: envdoctor --from FILE"
        )
    finding = unexplained(failure, where, _NO_RULE)
    handled = [f"beside it: {clue.root.headline}" for clue in log.clues[:1] if clue.exception]
    return [replace(finding, evidence=(*finding.evidence, *handled))]


def _completed(finding: Finding, static: list[Finding]) -> Finding:
    """The versions may show who makes a demand that a bare message leaves open, and so a second way out."""
    cures = {fix.install for fix in finding.fixes if fix.install}
    for known in static if cures and finding.certainty == "likely" else ():
        if (known.id, known.severity) == (finding.id, "error") and cures < {fix.install for fix in known.fixes}:
            return replace(known, certainty="likely", evidence=(*known.evidence, *finding.evidence[-1:]))
    return finding


def _suspects(failure: Failure, static: list[Finding]) -> list[Finding]:
    """What the facts alone hold against the environment, where nothing else explains a failure."""
    told = " ".join(f"{link.message} {' '.join(frame.file for frame in link.frames)}" for link in failure.chain())
    words = set(re.findall(r"[a-z0-9]+", told.lower()))

    def is_named(finding: Finding) -> bool:
        changed = [name for fix in finding.fixes[:1] for name in fix.packages_changed]
        return any(words.issuperset(name.split("-")) for name in changed)

    in_own_code = any("/" not in frame.file for frame in failure.root.frames[-1:])
    of_import = failure.root.exception in ("ImportError", "ModuleNotFoundError")
    errors = [each for each in static if each.severity == "error" and (of_import or not in_own_code)]
    hidden = hides_its_cause(failure.root)  # then it names nobody, and any extension that cannot load may be it
    if hidden:
        warnings = [each for each in static if each.severity != "error" and each.id in WRONG_BUILD]
    else:
        lesser = [each for each in static if each.severity == "warning" or each.id == UNMET_REQUIREMENT]
        warnings = [each for each in lesser if of_import and is_named(each)]
    doubt = f"a possible cause of {failure.root.headline}"
    return [
        replace(each, severity="error", certainty="likely", evidence=(doubt, *each.evidence))
        for each in sorted([*errors, *warnings], key=lambda each: not is_named(each))
        if each.fixes
    ]


def _runners_up(found: list[Finding]) -> Iterator[Finding]:
    """Other causes matter only while the first is not certain, and only if they are cured otherwise."""
    best, cures = found[0], [_cure(found[0])]
    for finding in found[1:] if best.certainty == "likely" else ():
        if _cure(finding) not in cures and len(cures) <= _RUNNERS_UP:
            cures.append(_cure(finding))
            yield replace(finding, severity="warning", certainty="likely")


def _cure(finding: Finding) -> object:
    return [(fix.install, fix.remove) if fix.install or fix.remove else fix.summary for fix in finding.fixes[:1]]


def _seen(findings: list[Finding], *evidence: str) -> list[Finding]:
    return [replace(finding, evidence=(*finding.evidence, *evidence)) for finding in findings]
