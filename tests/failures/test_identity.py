"""Different faults get different findings, and one fault gets one, whatever their wording."""

import pytest

import envdoctor
from envdoctor.failures import log_findings
from envdoctor.failures.probe_findings import failure_findings
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure, Log
from envdoctor.model.finding import Fix
from envdoctor.model.job import Job
from envdoctor.model.merge import merge
from envdoctor.model.probe import ProbeResult
from tests.support.reports import finding_with


def traceback(error, file="train.py"):
    return f'Traceback (most recent call last):\n  File "{file}", line 2, in <module>\n{error}\n'


@pytest.fixture
def explain(tmp_path):
    def errors(log, finding_id, transformers="5.0.0", **options):
        (tmp_path / "log").write_text(log)
        (tmp_path / "env").write_text(f"torch==2.8.0\ntransformers=={transformers}\naccelerate==1.12.0\n")
        report = envdoctor.explain(tmp_path / "log", from_=tmp_path / "env", **options)
        return [found for found in report.findings if finding_id in (None, found.id) and found.severity != "info"]

    return errors


@pytest.mark.parametrize(("message", "assertion", "count"), [("one", "b", 2), ("two", "a", 1)])
def test_a_probes_assertion_goes_by_its_id(message, assertion, count):
    failures = Failure("WrongResult", "one", assertion="a"), Failure("WrongResult", message, assertion=assertion)
    probes = [ProbeResult(name="train", status="failed", needed=True, failure=failure) for failure in failures]
    assert len(merge(failure_findings(probes, {}, Environment(), Job()))) == count


def test_two_causes_with_the_same_advice_are_both_shown(monkeypatch):
    causes = [finding_with(id=name, certainty="likely", fixes=(Fix("Look again"),)) for name in "ab"]
    monkeypatch.setattr(log_findings, "explanations", lambda *_, **__: causes)
    log = Log(source="log", failure=Failure("ValueError", "odd"))
    assert [found.id for found in log_findings.log_findings(log, {}, Environment(), Job(), [])] == ["a", "b"]


def test_the_logs_model_type_does_not_hide_the_jobs(explain):
    error = (
        "ValueError: The checkpoint you are trying to load has model type `gemma3` "
        "but Transformers does not recognize this architecture."
    )
    findings = explain(traceback(error), "model-type-unknown", "4.46.0", set={"model_type": "qwen3_vl"})
    assert [found.subjects for found in findings] == [("gemma3",), ("qwen3_vl",)]


def test_a_misspelt_keyword_in_the_script_and_the_log_is_reported_once(explain, tmp_path):
    script = tmp_path / "train.py"
    script.write_text('from transformers import TrainingArguments\nTrainingArguments("o", learning_rat=1)\n')
    error = "TypeError: TrainingArguments.__init__() got an unexpected keyword argument 'learning_rat'"
    assert len(explain(traceback(error), None, job=script)) == 1


def test_ranks_that_lack_different_packages_each_get_a_finding(explain):
    log = "".join(
        f"[rank{rank}]: {line}\n"
        for rank, name in enumerate(("peft", "datasets", "datasets"))
        for line in traceback(f"ModuleNotFoundError: No module named '{name}'").splitlines()
    )
    assert [found.fixes[0].packages_installed for found in explain(log, None)] == [{"peft"}, {"datasets"}]
