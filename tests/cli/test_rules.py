"""`envdoctor rules` sees the rules that a check would use."""

from tests.support.cli import run

RULE = 'schema = 1\ntitle = "Not here"\nseverity = "warning"\nbasis = "reported"\nexplanation = "No."\n'
RULE += '[when]\npackages = { peft = "*" }'


def test_a_rule_of_the_project_can_be_shown(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "ours.toml").write_text(RULE)
    (tmp_path / "pyproject.toml").write_text('[tool.envdoctor]\nrules = ["site"]')
    assert run("rules", "show", "ours", cwd=tmp_path).stdout.startswith("warning  Not here [ours]")
