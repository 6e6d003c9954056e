"""Choosing the interpreter to inspect, and what is said of one that cannot be inspected."""

import sys

import pytest

import envdoctor
from envdoctor.installed.interpreter.find import find_interpreter
from envdoctor.model.errors import EnvdoctorError
from envdoctor.redaction.redactor import redacted
from tests.support.cli import finding, refusal, report


@pytest.mark.parametrize("name", ["folder", "python"])
def test_the_interpreter_is_named_without_following_links(venv, name):
    answer = report("--python", getattr(venv, name))
    assert answer["environment"]["interpreter"] == redacted(str(venv.python))
    assert (answer["status"], answer["probes"]) == (1, [])
    assert redacted(str(venv.python)) in finding(answer, "torch-missing")["title"]
    assert "--python" in finding(answer, "torch-missing")["explanation"]


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX", "PATH"])
def test_without_a_torch_of_its_own_it_inspects_the_active_environment(venv, monkeypatch, variable):
    monkeypatch.setenv(variable, str(venv.folder / "bin" if variable == "PATH" else venv.folder))
    assert find_interpreter(None) == sys.executable
    monkeypatch.setattr(sys, "path", [])
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert find_interpreter(None).startswith(str(venv.python))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo hello; echo nope >&2", "did not run as a Python interpreter: nope"),
        ("sleep 600", "did not answer in time"),
    ],
)
def test_a_target_that_is_no_python(tmp_path, script, message):
    (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "python").chmod(0o755)
    assert message in refusal("--python", tmp_path / "python", "--timeout", "3")


def test_a_target_that_is_missing(tmp_path):
    assert "does not exist" in refusal("--python", tmp_path / "gone")


def test_start_up_noise_and_a_local_json_module_do_no_harm(venv, tmp_path, monkeypatch):
    venv.add_torch("2.3.1+cpu")
    (venv.site / "noise.pth").write_text("import sys; sys.stdout.write('Welcome to the cluster')")
    (tmp_path / "json.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    assert envdoctor.check(python=venv.python, no_probes=True).verdict == "ready"


@pytest.mark.parametrize(("option", "subject"), [("--python", "--python /gone"), (None, "/gone")])
def test_an_error_names_the_option_that_gave_the_interpreter(option, subject):
    with pytest.raises(EnvdoctorError, match=f"^{subject} does not exist$"):
        find_interpreter("/gone", option=option)
