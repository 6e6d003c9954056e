"""Do the libraries fit each other, and the job's own code? From installed source, or for a paste from the record."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.apidrift.model import Reach, Script
from envdoctor.facts import FACTS
from envdoctor.model.check import Check, Context, PredictedFailure
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding
from envdoctor.model.ids import BETWEEN_LIBRARIES, MODEL_TYPE_UNKNOWN, UNMET_REQUIREMENT
from envdoctor.model.job import Job, spell
from envdoctor.model.merge import satisfying_both
from envdoctor.rulebook.findings import finding_of
from envdoctor.rulebook.symptoms import matching_rules
from envdoctor.runtime.cache import Cache
from envdoctor.runtime.shipped import shipped_folder


class ApiDrift(NamedTuple):
    """What following a job through its libraries has shown."""

    environment: Environment  # with what the job imports
    predicted: Sequence[PredictedFailure] = ()
    gaps: Sequence[str] = ()
    data_date: str | None = None  # of the record of releases, if it was consulted


class _Judged(Struct):
    predicted: list[PredictedFailure]
    imported: tuple[str, ...]
    data_date: str | None


def installed_api_drift(
    environment: Environment, job: Job, scripts: Sequence[Script], cache: Cache, deadline: float
) -> ApiDrift:
    """Follows the job through the source of the installed libraries."""
    facts = _deciding_facts(job)
    path = environment.interpreter, os.environ.get("PYTHONPATH"), environment.user_site
    key: tuple[object, ...] = (path, environment.packages, environment.origins, facts, scripts)
    key += (environment.not_imported, environment.maybe_imported)
    try:
        judged = cache.get_or_compute(
            "api", key, _Judged, lambda: _read_installed(environment, facts, scripts, deadline, cache)
        )
    except TimeoutError:
        return ApiDrift(environment, gaps=["the libraries' source was not read: the time ran out"])
    except RecursionError:
        return ApiDrift(environment, gaps=["the libraries' source was not read: it is nested too deeply"])
    # If the source did not even lead to torch, it has told nothing.
    environment = replace(environment, imported=judged.imported if "torch" in judged.imported else None)
    return ApiDrift(environment, judged.predicted, data_date=judged.data_date)


def _deciding_facts(job: Job) -> dict[str, str]:
    """The known job facts that decide which parts of the libraries run."""
    stated = job.without_assumptions().facts
    return {key: spell(value) for key, value in stated.items() if FACTS[key].in_api_check}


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


def recorded_api_drift(environment: Environment, job: Job, scripts: Sequence[Script]) -> ApiDrift:
    """Follows the job through the shipped record of the environment's releases."""
    from envdoctor.apidrift.findings.model_types import model_type_finding
    from envdoctor.apidrift.findings.recorded_requirements import looks_abridged, unmet_on_record
    from envdoctor.apidrift.findings.unrecorded import unrecorded_gaps
    from envdoctor.apidrift.record.stack import follow_recorded
    from envdoctor.apidrift.walk.parsers import with_settings_placed

    facts = _deciding_facts(job)
    if environment.interpreter is None:  # a saved report has its own
        environment = replace(environment, unmet_requirements=tuple(unmet_on_record(environment)))
    listed = replace(environment, packages_complete=False) if looks_abridged(environment) else environment
    judged = _judge(follow_recorded(listed, facts, with_settings_placed(scripts, listed)), listed, facts)
    predicted = judged.predicted
    if unknown_model := model_type_finding(facts.get("model_type", ""), environment):
        predicted.append(PredictedFailure(unknown_model, None))
    return ApiDrift(environment, predicted, unrecorded_gaps(environment), judged.data_date)


def _judge(reach: Reach, environment: Environment, facts: Mapping[str, str]) -> _Judged:
    from envdoctor.apidrift.findings.incompatibilities import api_findings
    from envdoctor.apidrift.findings.missing_packages import with_declared_needs
    from envdoctor.apidrift.findings.python_errors import expected_failure
    from envdoctor.apidrift.record.releases import data_date
    from envdoctor.libraries.layout import layout

    judged = with_declared_needs(api_findings(reach.breaks, environment, facts), environment)
    found = [PredictedFailure(finding, expected_failure(first)) for finding, first in judged]
    imported = tuple(name for name in map(layout().distribution_of, reach.imported) if name in environment.packages)
    return _Judged(found, imported, data_date())


def _check_api_drift(context: Context, _earlier: Sequence[Finding]) -> Iterator[Finding]:
    for predicted in context.api_drift:
        if predicted.failure is None or predicted.finding.severity == "info":
            yield predicted.finding
        else:
            yield _with_rules(predicted.finding, predicted.failure, context)


def _with_rules(finding: Finding, failure: Failure, context: Context) -> Finding:
    """A rule that applies in full, and has the predicted failure as its symptom, is about the same cause."""
    rules, environment, job = context.rules, context.environment, context.job
    matches = matching_rules(rules, failure, environment, job) if finding.severity == "error" else []
    if match := next((match for match in matches if match.judgement.truth and match.judgement.met), None):
        evidence = [finding.title, *finding.evidence]
        of_rule = finding_of(match.rule_id, rules[match.rule_id], environment, "error", "known", evidence)
        fixes = tuple(satisfying_both(fix, finding.fixes) for fix in of_rule.fixes)
        return replace(of_rule, fixes=fixes, also=(finding.id,))
    from envdoctor.apidrift.findings.known_breaks import past_known_breaks

    return past_known_breaks(finding, failure, rules, environment, job)


API_DRIFT = Check(
    subject="how the libraries fit together",
    run=_check_api_drift,
    ids=frozenset({*BETWEEN_LIBRARIES, MODEL_TYPE_UNKNOWN, UNMET_REQUIREMENT}),
)
