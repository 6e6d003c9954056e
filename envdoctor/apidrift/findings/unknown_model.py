"""Findings for a model type that the installed release of transformers does not know."""

from envdoctor.apidrift.findings.messages import name_and_version
from envdoctor.apidrift.findings.ranges import nearest_range
from envdoctor.apidrift.record.releases import covers, history
from envdoctor.apidrift.record.stack import installed_positions
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import MODEL_TYPE_UNKNOWN
from envdoctor.model.versions import bound_at


def releases_with_model_type(model_type: str) -> list[int]:
    """Returns the positions of the releases of transformers that know a model type."""
    if (record := history("transformers")) is None:
        return []
    releases = record.index.model_types.get(model_type, ())
    return [position for position in range(len(record.versions)) if covers(releases, position)]


def model_type_finding(model_type: str, environment: Environment, *, seen_failing: bool = False) -> Finding | None:
    """Returns a finding if some release on record knows the type, and the installed one does not."""
    compatible = releases_with_model_type(model_type)
    installed = set(installed_positions("transformers", environment))
    certainly_has = bool(installed) and installed.issubset(compatible)
    certainly_lacks = bool(installed) and installed.isdisjoint(compatible)
    lacks = not certainly_has if seen_failing else certainly_lacks
    if not lacks or (nearest := nearest_range("transformers", compatible, environment)) is None:
        return None
    has_version = bool(environment.packages.get("transformers"))
    change = f"added it in {nearest.first}" if nearest.is_upgrade else f"dropped it in {nearest.end}"
    return Finding(
        id=MODEL_TYPE_UNKNOWN,
        subjects=(model_type,),
        severity="error" if seen_failing else "warning",
        certainty="known" if seen_failing and has_version else "likely",
        title=_title(model_type),
        explanation=f"transformers {change}. AutoConfig cannot load such a model unless it comes with its own code.",
        evidence=(f"{name_and_version('transformers', environment)} is installed",) if has_version else (),
        fixes=(nearest.fix(),),
    )


def unrecorded_model_type_finding(model_type: str, environment: Environment) -> Finding:
    """Returns the finding for a model type that was seen to fail, and that no release on record knows."""
    newer = "transformers" + bound_at(">", environment.packages.get("transformers"))
    return Finding(
        id=MODEL_TYPE_UNKNOWN,
        subjects=(model_type,),
        severity="error",
        certainty="likely",
        title=_title(model_type),
        explanation=(
            "No release of transformers that envdoctor knows has it. The model is newer than those, "
            "or comes with its own code (trust_remote_code=True)."
        ),
        fixes=(
            Fix("Upgrade transformers", install=(newer,), upgrade=True),
            Fix("Pass trust_remote_code=True, or import the package that registers the model"),
        ),
    )


def _title(model_type: str) -> str:
    return f"The installed transformers does not know the model type {model_type}"
