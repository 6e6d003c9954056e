"""What users of release 0.1.0 have typed and stored still works. It wrote the reports in data/released/ itself."""

import json
import re
import shutil

import msgspec
import pytest

import envdoctor
from tests.support.cli import DATA, finding, problems, report, run
from tests.support.manual import PAGES, ROOT
from tests.support.surface import surface

RELEASED = DATA / "released"
STORED = json.loads((RELEASED / "report.json").read_text())


def assert_within(old, new, path=""):
    """Asserts that all of `old` is still there. Keys may have been added."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), path
        for key, value in old.items():
            assert_within(value, new[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), path
        for index, value in enumerate(old):
            assert_within(value, new[index], f"{path}[{index}]")
    else:
        assert new == old, path


def test_what_the_manual_has_shown_is_still_there():
    assert sorted(set((RELEASED / "surface.txt").read_text().splitlines()) - set(surface())) == []


def test_python_has_no_public_name_that_the_manual_lacks():
    page = PAGES[ROOT / "docs" / "commands.md"] + PAGES[ROOT / "docs" / "reports.md"]
    attributes = [name for name in dir(envdoctor.Report) if not name.startswith("_")]
    assert [name for name in [*envdoctor.__all__, *attributes] if not re.search(rf"[`.]{name}\b", page)] == []


@pytest.mark.parametrize("name", ["report.json", "every-key.json"])
def test_a_stored_report_is_a_report_of_today(name):
    """every-key.json was made from the types of 0.1.0, with a placeholder in every field."""
    stored = json.loads((RELEASED / name).read_text())
    decoded = msgspec.convert(stored, envdoctor.Report)
    assert_within(stored, json.loads(msgspec.json.encode(decoded)))


@pytest.mark.parametrize("name", ["report.json", "bug-report.md"])
def test_a_stored_report_opens_whole(name):
    answer = report("--from", RELEASED / name)
    for key in ("environment", "job", "job_sources", "job_assumed", "verdict"):
        assert_within(STORED[key], answer[key], key)
    assert problems(answer) == problems(STORED) == {"fp16-adapter-gradients": "error", "cpu-torch-beside-gpu": "error"}


def test_a_rule_with_every_key_passes_its_examples_and_fires():
    assert run("rules", "test", RELEASED / "site-rules").returncode == 0
    found = finding(report("--from", RELEASED / "report.json", "--rules", RELEASED / "site-rules"), "every-key")
    assert (found["severity"], found["sources"]) == ("warning", ["https://example.org/wiki/peft"])
    assert_within(
        {
            "install": ["peft>=0.12"],
            "remove": ["apex"],
            "reinstall": True,
            "index_url": "https://example.org/simple",
            "set": {"precision": "fp32"},
            "env": {"NCCL_P2P_DISABLE": None, "NCCL_IB_DISABLE": "1"},
        },
        found["fixes"][0],
    )


def test_project_settings_with_every_key(tmp_path, venv):
    project = shutil.copytree(RELEASED, tmp_path / "project")
    (project / "project.toml").rename(project / "pyproject.toml")
    assert problems(report("--from", "report.json", cwd=project)).keys() == {"cpu-torch-beside-gpu", "every-key"}
    assert venv.report(cwd=project)["job"]["gradient_accumulation"] == 4
