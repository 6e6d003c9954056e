"""Versions in a paste that the shipped record knows nothing of."""

from envdoctor.apidrift.findings.messages import named
from envdoctor.apidrift.record.releases import data_date, history
from envdoctor.apidrift.walk.stack import version_of
from envdoctor.libraries.table import Trait, modules_with
from envdoctor.model.environment import Environment


def unrecorded_gaps(environment: Environment) -> list[str]:
    newer = [
        named(module, environment)
        for module in modules_with(Trait.CALLED_DIRECTLY)
        if (version := version_of(module, environment)) and (known := history(module)) and known.is_newer(version)
    ]
    why = f"newer than envdoctor's data of {data_date()}; run envdoctor in that environment"
    return [f"{', '.join(newer)} not checked against the other libraries: {why}"] if newer else []
