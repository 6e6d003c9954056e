"""Fixtures for the tests of API drift."""

import pytest

import envdoctor


@pytest.fixture
def check(tmp_path):
    """Checks a job against a paste of these packages, or explains a log with it."""

    def check(packages, log=None, **options):
        (tmp_path / "paste.txt").write_text("\n".join(packages.split()) or "Python version: 3.11")
        if log is None:
            return envdoctor.check(from_=tmp_path / "paste.txt", **options)
        (tmp_path / "log.txt").write_text(log)
        return envdoctor.explain(tmp_path / "log.txt", from_=tmp_path / "paste.txt", **options)

    return check
