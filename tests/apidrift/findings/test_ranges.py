"""The range of releases that a fix asks for."""

from envdoctor.apidrift.findings.ranges import nearest_range
from envdoctor.apidrift.record.releases import history
from envdoctor.model.environment import Environment


def test_a_release_older_than_the_record_is_upgraded_to_the_first_known_to_work():
    record = history("transformers")
    nearest = nearest_range("transformers", range(10), Environment(packages={"transformers": "3.0.0"}))
    assert nearest.fix().summary.endswith(f"to {record.index.releases[0]}")
