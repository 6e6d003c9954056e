"""A report as JSON."""

import json

import msgspec


def json_text(report: object) -> str:
    """Redacted JSON."""
    from envdoctor.redaction.redactor import redacted  # its patterns are slow to compile

    return ascii_json(redacted(report))


def ascii_json(data: object) -> str:
    """It survives any locale, and holds nothing that a terminal would obey."""
    return json.dumps(msgspec.to_builtins(data), indent=2) + "\n"
