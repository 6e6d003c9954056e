"""Project settings, notebooks, and a check that crashes."""

import importlib
import sys
import types

import pytest

import envdoctor
from envdoctor.memory import checks as memory
from tests.support.cli import problems, refusal, report, run
from tools import schema

BROKEN = "peft==0.17.1\ntransformers==5.0.0\n"
RULE = 'schema = 1\ntitle = "No"\nseverity = "warning"\nbasis = "reported"\nexplanation = "No."\n'
RULE += '[when]\npackages = { peft = "*" }'


def test_project_settings_apply_in_a_folder_below(tmp_path, venv):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "ours.toml").write_text(RULE)
    (tmp_path / "job.yaml").write_text("base_model: a/b\nadapter: qlora\nload_in_4bit: true")
    settings = '[tool.envdoctor]\nignore = ["name-missing"]\nrules = "site"\njob = ["job.yaml"]\n'
    (tmp_path / "pyproject.toml").write_text(settings, encoding="utf-16", newline="\r\n")
    pasted = report("--from", "-", stdin=BROKEN, cwd=tmp_path / "site")
    assert (problems(pasted), pasted["job"]) == ({"ours": "warning"}, {})
    assert report("--python", venv.python, "--no-probes", cwd=tmp_path / "site")["job"]["quantization"] == "4bit"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[tool.envdoctor]\nignored = []", "Did you mean 'ignore'"),
        ("[tool.envdoctor]\njob = 3", "job"),
        ("[tool]\nenvdoctor = 1", "table"),
    ],
)
def test_bad_project_settings_are_refused_with_the_cause(tmp_path, text, said):
    (tmp_path / "pyproject.toml").write_text(text)
    assert said in refusal("--from", "-", stdin=BROKEN, cwd=tmp_path)


def test_a_mistyped_id_gets_a_suggestion_and_is_no_error():
    done = run("--from", "-", "--ignore", "name-mising", stdin=BROKEN)
    assert done.returncode == 1
    assert "did you mean 'name-missing'" in done.stderr


def test_a_report_prints_as_the_command_would(tmp_path):
    (tmp_path / "paste").write_text(BROKEN)
    answer = envdoctor.check(from_=tmp_path / "paste")
    assert isinstance(answer, envdoctor.Report)
    assert str(answer) == run("--from", tmp_path / "paste").stdout.rstrip()


def test_a_kernel_that_has_loaded_another_version_is_told_to_restart(monkeypatch):
    loaded = types.ModuleType("peft")
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setitem(sys.modules, "peft", loaded)
    loaded.__version__ = importlib.metadata.version("peft")
    assert "restart-needed" not in {each.id for each in envdoctor.check(no_probes=True).findings}
    loaded.__version__ = "0.0.1"
    answer = envdoctor.check(no_probes=True)
    assert (answer.findings[0].id, answer.verdict) == ("restart-needed", "broken")


def test_a_mistyped_id_gets_a_suggestion_in_python_too(tmp_path, caplog):
    (tmp_path / "paste").write_text(BROKEN)
    envdoctor.check(from_=tmp_path / "paste", ignore="name-mising")
    assert "did you mean 'name-missing'?" in caplog.text


def test_a_crashed_check_is_reported_and_the_others_stand(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "memory_findings", lambda *_: 1 / 0)
    (tmp_path / "paste").write_text(BROKEN)
    assert {"name-missing", "check-crashed"} <= {each.id for each in envdoctor.check(from_=tmp_path / "paste").findings}
    assert envdoctor.check(from_=tmp_path / "paste", ignore="name-missing").verdict == "incomplete"


def test_shell_completion():
    done = run(_ENVDOCTOR_COMPLETE="complete_bash", COMP_WORDS="envdoctor explain --fo", COMP_CWORD=2)
    assert done.stdout.split() == ["--format"]


def test_the_published_schema_is_that_of_the_report():
    assert schema.PATH.read_bytes() == schema.report_schema()
