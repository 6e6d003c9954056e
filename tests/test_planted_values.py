"""No planted private value reaches a report, and the harmless ones beside it do."""

import json

import pytest
from planted import CASES, leaked, lost, set_up
from stacks import empty_environment

from envdoctor.cli.commands import dispatch


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return empty_environment(tmp_path_factory.mktemp("planted") / "venv")


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.channel}-{CASES.index(case)}")
def test_a_report_hides_what_is_private_and_keeps_the_rest(case, python, tmp_path, monkeypatch, capsys):
    arguments, variables, folder = set_up(case, tmp_path, python)
    monkeypatch.chdir(folder)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    with pytest.raises(SystemExit):
        dispatch(["report", *arguments])
    markdown = capsys.readouterr().out
    assert leaked(case, markdown) == []
    assert lost(case, markdown) == []

    # These quote neither the command nor the config, so they cannot learn from them what to hide.
    log = arguments.index("--log") if "--log" in arguments else None
    command = ["check", *arguments] if log is None else ["explain", *arguments[:log], *arguments[log + 1 :]]
    with pytest.raises(SystemExit):
        dispatch([command[0], "--format=json", *(word for word in command[1:] if log is None or word != "--no-probes")])
    assert leaked(case, json.dumps(json.loads(capsys.readouterr().out), ensure_ascii=False)) == []
