"""Findings that only a paste has: about the ranges of a requirements file, and those of a saved report."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import product

from msgspec.structs import replace

from envdoctor.apidrift.findings.recorded_requirements import unmet_on_record
from envdoctor.apidrift.model import Script
from envdoctor.apidrift.record.releases import history
from envdoctor.model.check import Context
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, importance, severity_rank
from envdoctor.model.job import Job
from envdoctor.model.lists import grouped
from envdoctor.model.paste import Pasted, SavedFinding, SavedOutcome
from envdoctor.model.rule import Rules
from envdoctor.model.versions import Placement, place
from envdoctor.pipeline.recorded import findings_of_versions
from envdoctor.rulebook.findings import finding_of

_MOST_COMBINATIONS = 400
_Versions = dict[str, str]


def with_paste_findings(
    findings: list[Finding], pasted: Pasted, context: Context, scripts: Sequence[Script], deadline: float
) -> list[Finding]:
    """The findings of the facts, with those of the paste's ranges and saved reports, the most important first."""
    environment, job, rules = context.environment, context.job, context.rules
    added = list(_range_findings(pasted.ranges, environment, job, scripts, rules, deadline))
    added += [each for saved in pasted.saved for each in _saved_findings(saved, environment, job, findings, rules)]
    distinct: dict[object, Finding] = {}
    for each in sorted([*findings, *added], key=importance):
        distinct.setdefault(each.identity, each)
    return list(distinct.values())


def _range_findings(
    ranges: _Versions, environment: Environment, job: Job, scripts: Sequence[Script], rules: Rules, deadline: float
) -> Iterator[Finding]:
    """The errors of the newest releases that the ranges allow: as errors if no allowed release works, else as notes."""

    def all_errors(versions: _Versions) -> list[Finding]:
        found = findings_of_versions(_with(environment, versions), job, scripts, rules)
        return [each for each in found if each.severity == "error"]

    def errors(versions: _Versions) -> list[Finding]:
        return [each for each in all_errors(versions) if each.identity not in anyway]

    allowed = {name: releases for name in ranges if (releases := _releases(name, ranges[name], environment))}
    if not allowed:
        return
    anyway = {finding.identity for finding in all_errors({})}
    newest = {name: releases[0] for name, releases in allowed.items()}
    found = errors(newest)
    without = {name: errors({key: newest[key] for key in newest if key != name}) for name in newest if found}
    causes = (
        (tuple(name for name in newest if each.identity not in {other.identity for other in without[name]}), each)
        for each in found
    )
    for involved, group in grouped(causes).items():
        taken = " and ".join(f"{name} {newest[name]}" for name in involved or newest)
        is_bounded = bool(involved) and all(_is_within_record(name, ranges[name]) for name in involved)
        always = _common_errors({name: allowed[name] for name in involved}, errors, deadline) if is_bounded else None
        # Where the releases fail in different ways, the newest one's first error stands for them.
        certain = [] if always is None else [each for each in group if each.id in always] or group[:1]
        for error in group:
            if error in certain:
                required = " and ".join(name + ranges[name] for name in involved)
                proof = f"every known release of {required} fails here; this is the failure of the newest, {taken}"
                yield replace(error, evidence=(proof, *error.evidence))
            else:
                condition = f"the installer takes the newest allowed release ({taken})"
                yield replace(error, severity="info", certainty="likely", condition=condition)


def _with(environment: Environment, versions: _Versions) -> Environment:
    return replace(environment, packages=environment.packages | versions)


def _releases(name: str, specifier: str, environment: Environment) -> list[str]:
    """The recorded releases in a range that the pinned packages accept, the newest first."""
    known = history(name.replace("-", "_"))
    listed = [each for each in reversed(known.index.releases) if each not in known.index.yanked] if known else []
    inside = [each for each in listed if place(each, specifier) is Placement.INSIDE]

    def is_accepted(release: str) -> bool:
        return all(
            name not in (each.package, each.needs) for each in unmet_on_record(_with(environment, {name: release}))
        )

    return list(filter(is_accepted, inside)) or inside


def _is_within_record(name: str, specifier: str) -> bool:
    """A range that reaches below the oldest recorded release may hold one that works."""
    known = history(name.replace("-", "_"))
    return known is not None and place(known.index.releases[0], specifier) is Placement.OUTSIDE


def _common_errors(
    allowed: dict[str, list[str]], errors: Callable[[_Versions], list[Finding]], deadline: float
) -> set[str] | None:
    """The ids of the errors that every combination of these releases has. None unless each is shown to have some."""
    if math.prod(map(len, allowed.values())) > _MOST_COMBINATIONS:
        return None
    failures = []
    for releases in product(*map(reversed, allowed.values())):  # the oldest are likeliest to work
        found = errors(dict(zip(allowed, releases, strict=True)))
        if not found or time.monotonic() > deadline:
            return None
        failures.append({each.id for each in found})
    return set.intersection(*failures)


def _saved_findings(
    saved: SavedOutcome, environment: Environment, job: Job, findings: Sequence[Finding], rules: Rules
) -> Iterator[Finding]:
    """The errors and warnings of a saved report that rested on more than its facts, such as a probe or a log."""
    lost = [each for each in saved.findings if not _is_among(each, findings)]
    if lost and (environment.packages, job.facts) != (saved.environment.packages, saved.job.facts):
        # What the report's own facts show, and the changed facts do not, has been cured.
        of_facts = findings_of_versions(saved.environment, saved.job, (), rules)
        lost = [each for each in lost if not _is_among(each, of_facts)]
    for each in lost:
        evidence = f"in {saved.source}; its facts alone do not show it, and it was not checked again"
        if each.id in rules:
            yield finding_of(each.id, rules[each.id], environment, each.severity, "likely", [evidence])
        else:  # its own advice is not repeated, since a report may come from anybody
            milder = [finding.subjects for finding in findings if finding.id == each.id]
            yield Finding(
                id=each.id,
                subjects=milder[0] if len(milder) == 1 else (each.title,),  # so that it replaces its milder self
                severity=each.severity,
                certainty="likely",
                title=each.title or f"The report had the {each.severity} {each.id}",
                explanation="It rested on something that a report does not hold, such as a script, a probe or a log.",
                evidence=(evidence,),
            )


def _is_among(saved: SavedFinding, findings: Sequence[Finding]) -> bool:
    return any(
        saved.id in (each.id, *each.also) and severity_rank(each.severity) <= severity_rank(saved.severity)
        for each in findings
    )
