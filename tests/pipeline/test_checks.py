"""The list of checks: its ids, as --ignore knows them, and a check that crashes."""

import envdoctor
from envdoctor.model.check import Check
from envdoctor.pipeline import flow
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
