"""A report as JSON."""

import json
from typing import Any

import msgspec

from envdoctor.model.finding import INTERNAL


def json_text(report: object) -> str:
    """Redacted JSON."""
    from envdoctor.redaction.redactor import redacted  # its patterns are slow to compile

    return ascii_json(redacted(report))


def ascii_json(data: object) -> str:
    """It survives any locale, and holds nothing that a terminal would obey."""
    return json.dumps(without_internal_keys(msgspec.to_builtins(data)), indent=2) + "\n"


def without_internal_keys(data: Any) -> Any:
    """A copy of JSON data, less the keys that only envdoctor itself reads."""
    if isinstance(data, dict):
        return {key: without_internal_keys(value) for key, value in data.items() if not key.startswith(INTERNAL)}
    if isinstance(data, list | tuple):
        return [without_internal_keys(item) for item in data]
    return data
