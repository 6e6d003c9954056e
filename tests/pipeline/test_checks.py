"""The list of checks: its ids, as --ignore knows them, and a check that crashes."""

import pytest

import envdoctor
from envdoctor.diff.flow import run_diff
from envdoctor.model.check import Check
from envdoctor.pipeline import flow, recorded
from envdoctor.pipeline.request import Request
from tests.support.cli import run

BROKEN = "peft==0.17.1\ntransformers==5.0.0\n"


def test_a_mistyped_id_gets_a_suggestion_and_is_no_error():
    done = run("--from", "-", "--ignore", "name-mising", stdin=BROKEN)
    assert done.returncode == 1
    assert "did you mean 'name-missing'" in done.stderr


def test_a_mistyped_id_gets_a_suggestion_in_python_too(tmp_path, caplog):
    (tmp_path / "paste").write_text(BROKEN)
    envdoctor.check(from_=tmp_path / "paste", ignore="name-mising")
    assert "did you mean 'name-missing'?" in caplog.text


def test_a_crashed_check_is_reported_and_the_others_stand(tmp_path, monkeypatch):
    monkeypatch.setattr(flow, "CHECKS", (Check(subject="the quotient", run=lambda *_: [1 / 0]), *flow.CHECKS))
    (tmp_path / "paste").write_text(BROKEN)
    assert {"name-missing", "check-crashed"} <= {
        found.id for found in envdoctor.check(from_=tmp_path / "paste").findings
    }
    assert envdoctor.check(from_=tmp_path / "paste", ignore="name-missing").verdict == "incomplete"


@pytest.fixture
def crashing_check(tmp_path, monkeypatch):
    checks = (Check(subject="the quotient", run=lambda *_: [1 / 0]), *flow.CHECKS)
    monkeypatch.setattr(flow, "CHECKS", checks)
    monkeypatch.setattr(recorded, "CHECKS", checks)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "paste").write_text(BROKEN)


@pytest.mark.usefixtures("crashing_check")
def test_explain_names_a_crashed_check(tmp_path):
    (tmp_path / "log").write_text("KeyError: 'text'")
    assert "crashed while checking the quotient" in "".join(envdoctor.explain("log", from_="paste").unchecked)


@pytest.mark.usefixtures("crashing_check")
def test_diff_names_a_crashed_check(tmp_path):
    (tmp_path / "other").write_text(BROKEN.replace("5.0.0", "4.57.6"))
    (gap,) = run_diff(["paste", "other"], Request(timeout=60)).unchecked
    assert "crashed while checking the quotient" in gap
