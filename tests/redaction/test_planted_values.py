"""No planted private value reaches a report, and the harmless ones beside it do."""

import json

import pytest

from envdoctor.cli.commands import dispatch
from tests.support.private_values import CASES, leaked, lost, set_up
from tests.support.stacks import empty_environment


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return empty_environment(tmp_path_factory.mktemp("planted") / "venv")


@pytest.fixture(params=CASES, ids=lambda case: f"{case.channel}-{CASES.index(case)}")
def case(request):
    return request.param


@pytest.fixture
def arguments(case, python, tmp_path, monkeypatch):
    words, variables, folder = set_up(case, tmp_path, python)
    monkeypatch.chdir(folder)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return words


def output(capsys, *words):
    with pytest.raises(SystemExit):
        dispatch(list(words))
    return capsys.readouterr().out


def test_a_report_hides_what_is_private_and_keeps_the_rest(case, arguments, capsys):
    markdown = output(capsys, "report", *arguments)
    assert leaked(case, markdown) == []
    assert lost(case, markdown) == []


@pytest.mark.slow
def test_the_json_of_check_and_explain_hides_what_is_private(case, arguments, capsys):
    """These quote neither the command nor the config, so they cannot learn from them what to hide."""
    command = "check"
    if "--log" in arguments:
        command, arguments = "explain", [word for word in arguments if word not in ("--log", "--no-probes")]
    answer = json.loads(output(capsys, command, "--format=json", *arguments))
    assert leaked(case, json.dumps(answer, ensure_ascii=False)) == []
