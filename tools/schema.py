"""Regenerates docs/report.schema.json."""

from pathlib import Path

import msgspec

from envdoctor import Report
from envdoctor.render.json_report import without_internal_keys

PATH = Path(__file__).parents[1] / "docs" / "report.schema.json"


def report_schema() -> bytes:
    schema = without_internal_keys(msgspec.json.schema(Report))
    return msgspec.json.format(msgspec.json.encode(schema), indent=1) + b"\n"


if __name__ == "__main__":
    PATH.write_bytes(report_schema())
