"""A report as JSON."""

import json

import msgspec

from envdoctor.render.redaction import redacted


def json_text(report: object, *, keep_host: bool = False) -> str:
    """Redacted, and in ASCII, so that it survives any locale and holds nothing that a terminal would obey."""
    return json.dumps(msgspec.to_builtins(redacted(report, keep_host=keep_host)), indent=2) + "\n"
