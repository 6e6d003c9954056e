"""A project's settings in pyproject.toml."""

import pytest

from tests.support.cli import problems, refusal, report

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
    ("text", "message"),
    [
        ("[tool.envdoctor]\nignored = []", "Did you mean 'ignore'"),
        ("[tool.envdoctor]\njob = 3", "job"),
        ("[tool]\nenvdoctor = 1", "table"),
    ],
)
def test_bad_project_settings_are_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "pyproject.toml").write_text(text)
    assert message in refusal("--from", "-", stdin=BROKEN, cwd=tmp_path)
