"""The published JSON schema."""

from tools import schema


def test_the_published_schema_is_that_of_the_report():
    assert schema.PATH.read_bytes() == schema.report_schema()
