"""Which releases of transformers know a model type."""

import re

from envdoctor.apidrift.findings.messages import named
from envdoctor.apidrift.findings.ranges import nearest_span
from envdoctor.apidrift.record.releases import covers, history
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import MODEL_TYPE_UNKNOWN
from envdoctor.model.versions import bound_at

_UNRECOGNISED = re.compile(r"has model type `?([\w-]+)`? but Transformers does not recognize")
_KEY = re.compile(r"'([\w-]+)'")
_UNRECORDED = "It is newer than envdoctor's record, or comes with code of its own (trust_remote_code=True)."


def _releases_knowing(model_type: str) -> list[int]:
    known = history("transformers")
    runs = known.index.model_types.get(model_type, ()) if known else ()
    return [position for position in range(runs[-1] if runs else 0) if covers(runs, position)]


def model_type_finding(model_type: str, environment: Environment, *, seen_failing: bool = False) -> Finding | None:
    """None unless some release knows the type, and the installed one does not."""
    known, served = history("transformers"), _releases_knowing(model_type)
    version = environment.packages.get("transformers")
    positions = set(known.positions(version)) if known else set()
    surely_has = bool(positions) and positions.issubset(served)
    surely_lacks = bool(positions) and positions.isdisjoint(served)
    lacks = not surely_has if seen_failing else surely_lacks
    if not (lacks and (span := nearest_span("transformers", served, environment))):
        return None
    when = f"came in {span.first}" if span.upward else f"was dropped in {span.end}"
    return Finding(
        id=MODEL_TYPE_UNKNOWN,
        severity="error" if seen_failing else "warning",
        certainty="known" if seen_failing and version else "likely",
        title=f"This transformers has no model type {model_type}",
        explanation=f"It {when}. AutoConfig cannot load such a model unless it brings code of its own.",
        evidence=(f"{named('transformers', environment)} is installed",) * bool(version),
        fixes=(span.fix(),),
    )


def model_type_failure_finding(failure: Failure, environment: Environment) -> Finding | None:
    for link in failure.chain():
        if match := _UNRECOGNISED.search(link.message):
            if _releases_knowing(match[1]):
                return model_type_finding(match[1], environment, seen_failing=True)
            return _unrecorded(match[1], environment)
        in_table = not link.frames or "configuration_auto" in link.frames[-1].file
        if link.exception == "KeyError" and in_table and (match := _KEY.fullmatch(link.message.strip())):
            return model_type_finding(match[1], environment, seen_failing=True)
    return None


def _unrecorded(model_type: str, environment: Environment) -> Finding:
    newer = "transformers" + bound_at(">", environment.packages.get("transformers"))
    return Finding(
        id=MODEL_TYPE_UNKNOWN,
        severity="error",
        certainty="likely",
        title=f"This transformers has no model type {model_type}",
        explanation=f"No release on record has it. {_UNRECORDED}",
        fixes=(
            Fix("Upgrade transformers", install=(newer,), upgrade=True),
            Fix("Pass trust_remote_code=True, or import the package that registers the model"),
        ),
    )
