"""The explainers, which compute the cause of a failure without a rule.

To add one, write a function of type `Explainer` in the feature that it belongs to, and list it in `EXPLAINERS`. Imports
may be heavy here, because this module is loaded only once something has failed.
"""

from collections.abc import Callable

from envdoctor.apidrift.explain import (
    api_failure_finding,
    guess_api_failure,
    model_type_failure_finding,
    refused_flags_finding,
    skip_known_bad_releases,
)
from envdoctor.installed.explain import binary_failure_finding
from envdoctor.installed.requirement_findings import requirement_failure_finding
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding
from envdoctor.model.ids import DEPENDENCY_MISSING, UNMET_REQUIREMENT
from envdoctor.model.job import Job
from envdoctor.model.rule import Rules

# Returns the cause of the failure, or None if the failure is not of its kind.
Explainer = Callable[[Failure, Environment], Finding | None]

# All of these are asked, and their findings are listed in this order.
EXPLAINERS: tuple[Explainer, ...] = (
    binary_failure_finding,
    model_type_failure_finding,
    api_failure_finding,
    requirement_failure_finding,
)
# Asked only if none of those has an answer.
FALLBACK_EXPLAINER: Explainer = guess_api_failure
# Its answer replaces all others, even the rules': it covers every refused flag, and a rule knows only one or two.
OVERRIDING_EXPLAINER: Explainer = refused_flags_finding


def computed_causes(failure: Failure, rules: Rules, environment: Environment, job: Job) -> list[Finding]:
    """Returns the findings of the explainers, best first."""
    causes = [finding for explainer in EXPLAINERS if (finding := explainer(failure, environment))]
    if any(cause.id == UNMET_REQUIREMENT for cause in causes):  # it says the same, and also who requires the package
        causes = [cause for cause in causes if cause.id != DEPENDENCY_MISSING]
    if not causes and (guess := FALLBACK_EXPLAINER(failure, environment)):
        causes = [guess]
    return [skip_known_bad_releases(cause, failure, rules, environment, job) for cause in causes]
