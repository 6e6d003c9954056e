"""A JSON report reads back whole."""

import json

from envdoctor.model.environment import Environment
from envdoctor.sources.reader import read_texts
from tests.support.cli import DATA, problems, report, run


def test_a_report_reads_back_to_the_same_report(venv, machine):
    machine("Tesla T4,7,5,15360", "Tesla T4,7,5,15360", driver="470.57.02", cuda=11040)
    venv.add_torch("2.2.2+cu121", "sm_75 sm_80", cuda="12.1").add("peft", "0.5.0", "numpy>=1.17")
    saved = run("--python", venv.python, "--no-probes", "--job", DATA / "fsdp.yaml", "--format", "json").stdout
    assert set(problems(json.loads(saved))) == {"driver-too-old", "bf16-before-ampere", "unmet-requirement"}
    assert run("--from", "-", "--format", "json", stdin=saved).stdout == saved


def test_a_stored_report_of_schema_1_still_opens():
    stored = json.loads((DATA / "report-schema-1.json").read_text())
    answer = report("--from", DATA / "report-schema-1.json")
    assert stored["environment"].items() <= answer["environment"].items()
    assert (answer["job"], answer["job_sources"]) == (stored["job"], stored["job_sources"])
    assert problems(answer)["bitsandbytes-fsdp-4bit"] == "error"


def test_a_later_report_clears_what_it_states_to_be_empty():
    unmet = {"package": "peft", "needs": "numpy", "specifier": ">=1.17", "in_training_stack": True}
    before = {"schema": 1, "environment": {"wsl": True, "python": "3.11", "unmet_requirements": [unmet]}}
    after = {"schema": 1, "environment": {"wsl": False, "python": None, "unmet_requirements": []}}
    environment = read_texts([(json.dumps(before), "before"), (json.dumps(after), "after")]).environment
    assert environment == Environment(python="3.11")


def test_two_saved_errors_with_one_id_both_read_back():
    titles = ["the script lacks A", "the script lacks B"]
    findings = [{"id": "name-missing", "severity": "error", "title": title} for title in titles]
    saved = {"schema": 1, "verdict": "broken", "environment": {"packages": {"torch": "2.8.0"}}, "findings": findings}
    answer = json.loads(run("--from", "-", "--format", "json", stdin=json.dumps(saved)).stdout)
    assert [found["title"] for found in answer["findings"] if found["id"] == "name-missing"] == titles
