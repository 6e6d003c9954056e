"""Job facts from --set."""

from collections.abc import Iterable

from envdoctor.facts import parse_fact
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job, Value
from envdoctor.model.source import SET_OPTION


def read_settings(settings: Iterable[str]) -> Job:
    facts: dict[str, Value] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise EnvdoctorError(f"--set takes KEY=VALUE, such as precision=bf16, not {setting!r}")
        key = name.strip().lower().replace("-", "_")
        facts[key] = parse_fact(key, value)
    return Job.stated_by(SET_OPTION, facts)
