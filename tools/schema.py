"""Regenerates docs/report.schema.json."""

from pathlib import Path

import msgspec

from envdoctor import Report

if __name__ == "__main__":
    schema = msgspec.json.format(msgspec.json.encode(msgspec.json.schema(Report)), indent=1)
    (Path(__file__).parents[1] / "docs" / "report.schema.json").write_bytes(schema + b"\n")
