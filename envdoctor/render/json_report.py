"""A report as JSON."""

import json

import msgspec


def json_text(report: object, *, keep_host: bool = False) -> str:
    """Redacted, and in ASCII, so that it survives any locale and holds nothing that a terminal would obey."""
    from envdoctor.render.redaction import redacted  # its patterns are slow to compile

    return json.dumps(msgspec.to_builtins(redacted(report, keep_host=keep_host)), indent=2) + "\n"
