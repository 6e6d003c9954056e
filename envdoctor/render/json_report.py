"""Writes a report as JSON."""

import json
from typing import Any

import msgspec

from envdoctor.model.finding import INTERNAL


def json_text(report: object) -> str:
    """Any kind of report as JSON, redacted."""
    from envdoctor.redaction.redactor import redacted  # its patterns are slow to compile

    return ascii_json(redacted(report))


def ascii_json(data: object) -> str:
    """The data as JSON in ASCII, which survives any locale and holds no control character."""
    return json.dumps(without_internal_keys(msgspec.to_builtins(data)), indent=2) + "\n"


def without_internal_keys(data: Any) -> Any:
    """A copy of JSON data, without the keys that only envdoctor itself reads."""
    if isinstance(data, dict):
        return {key: without_internal_keys(value) for key, value in data.items() if not key.startswith(INTERNAL)}
    if isinstance(data, list | tuple):
        return [without_internal_keys(item) for item in data]
    return data
