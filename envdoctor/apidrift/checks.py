"""Do the libraries fit each other, and the job's own code? From installed source, or for a paste from the record."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.apidrift.model import Reach, Script
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding
from envdoctor.model.job import CHOICES, SWITCHES, Job, spell
from envdoctor.model.merge import satisfying_both
from envdoctor.rulebook.findings import finding_of
from envdoctor.rulebook.rule import Rules
from envdoctor.rulebook.symptoms import matching_rules
from envdoctor.runtime.cache import Cache
from envdoctor.runtime.shipped import shipped_folder


class Compatibility(NamedTuple):
    environment: Environment  # with what the job imports
    findings: list[Finding]
    gaps: list[str]
    data_date: str | None


class _Judged(Struct):
    findings: list[tuple[Finding, Failure]]  # each with what the job would stop with
    imported: tuple[str, ...]
    data_date: str | None


def check_compatibility(
    environment: Environment,
    job: Job,
    scripts: Sequence[Script],
    rules: Rules,
    cache: Cache,
    deadline: float,
    *,
    live: bool,
) -> Compatibility:
    stated = job.without_assumptions().facts
    facts = {key: spell(value) for key, value in stated.items() if key in (*CHOICES, *SWITCHES, "model_type")}
    if not live:
        return _of_paste(environment, job, facts, scripts, rules)
    path = environment.interpreter, os.environ.get("PYTHONPATH"), environment.user_site
    key: tuple[object, ...] = (path, environment.packages, environment.origins, facts, scripts)
    key += (environment.not_imported, environment.maybe_imported)
    try:
        judged = cache.remembered(
            "api", key, _Judged, lambda: _read_installed(environment, facts, scripts, deadline, cache)
        )
    except TimeoutError:
        return Compatibility(environment, [], ["the libraries' source was not read: the time ran out"], None)
    except RecursionError:
        return Compatibility(environment, [], ["the libraries' source was not read: it is nested too deeply"], None)
    # If the source did not even lead to torch, it has told nothing.
    environment = replace(environment, imported=judged.imported if "torch" in judged.imported else None)
    return Compatibility(environment, _under_rules(judged, rules, environment, job), [], judged.data_date)


def _read_installed(
    environment: Environment, facts: Mapping[str, str], scripts: Sequence[Script], deadline: float, cache: Cache
) -> tuple[_Judged, set[str]]:
    from envdoctor.apidrift.extract.installed import follow_installed
    from envdoctor.apidrift.walk.parsers import with_settings_placed
    from envdoctor.installed.interpreter.find import describe

    path = describe(environment.interpreter or "", deadline).path
    reach, read = follow_installed(
        path, environment, facts, with_settings_placed(scripts, environment), deadline, cache
    )
    data = shipped_folder("rules") / "data"
    return _judge(reach, environment, facts), read | {str(data / "api"), str(data / "api-layout.toml")}


def _of_paste(
    environment: Environment, job: Job, facts: Mapping[str, str], scripts: Sequence[Script], rules: Rules
) -> Compatibility:
    from envdoctor.apidrift.findings.model_types import model_type_finding
    from envdoctor.apidrift.findings.recorded_requirements import looks_abridged, unmet_on_record
    from envdoctor.apidrift.findings.unrecorded import unrecorded_gaps
    from envdoctor.apidrift.record.stack import follow_recorded
    from envdoctor.apidrift.walk.parsers import with_settings_placed

    if environment.interpreter is None:  # a saved report has its own
        environment = replace(environment, unmet_requirements=tuple(unmet_on_record(environment)))
    listed = replace(environment, packages_complete=False) if looks_abridged(environment) else environment
    judged = _judge(follow_recorded(listed, facts, with_settings_placed(scripts, listed)), listed, facts)
    findings = _under_rules(judged, rules, environment, job)
    findings += filter(None, [model_type_finding(facts.get("model_type", ""), environment)])
    return Compatibility(environment, findings, unrecorded_gaps(environment), judged.data_date)


def _judge(reach: Reach, environment: Environment, facts: Mapping[str, str]) -> _Judged:
    from envdoctor.apidrift.findings.incompatibilities import api_findings
    from envdoctor.apidrift.findings.missing_packages import with_declared_needs
    from envdoctor.apidrift.findings.python_errors import expected_failure
    from envdoctor.apidrift.record.releases import data_date
    from envdoctor.libraries.layout import layout

    judged = with_declared_needs(api_findings(reach.breaks, environment, facts), environment)
    found = [(finding, expected_failure(first)) for finding, first in judged]
    imported = tuple(name for name in map(layout().distribution_of, reach.imported) if name in environment.packages)
    return _Judged(found, imported, data_date())


def _under_rules(judged: _Judged, rules: Rules, environment: Environment, job: Job) -> list[Finding]:
    """A rule that applies in full, and has the break's error as its symptom, is about the same cause."""
    findings = []
    for finding, failure in judged.findings:
        matches = matching_rules(rules, failure, environment, job) if finding.severity == "error" else []
        if match := next((each for each in matches if each.judgement.truth and each.judgement.met), None):
            evidence = [finding.title, *finding.evidence]
            of_rule = finding_of(match.rule_id, rules[match.rule_id], environment, "error", "known", evidence)
            fixes = tuple(satisfying_both(fix, finding.fixes) for fix in of_rule.fixes)
            finding = replace(of_rule, fixes=fixes, also=(finding.id,))
        elif finding.severity != "info":
            from envdoctor.apidrift.findings.known_breaks import past_known_breaks

            finding = past_known_breaks(finding, failure, rules, environment, job)
        findings.append(finding)
    return findings
