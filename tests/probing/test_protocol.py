"""envdoctor and its workers cannot share types, and must still agree on requests, stages and assertions."""

import ast
import json
import re
from pathlib import Path

import pytest

import envdoctor
from envdoctor.frameworks.shared.framework import RehearsalTraits
from envdoctor.probing.all_reduce import COLLECTIVE_STAGES
from envdoctor.probing.worker import ProbeRequest, Rendezvous
from probes.worker import trial
from tests.support.cli import only, run

PROBES = Path(__file__).parents[2] / "probes"
FAILING_DEVICE_PROBE = """
import sys, types
def run(trial):
    from envdoctor_probes.worker.trial import expect
    trial.enter_stage("train", "doing something")
    expect(False, "matmul-wrong", "any sentence at all")
sys.modules["envdoctor_probes.device"] = types.SimpleNamespace(run=run)
"""


def calls(path, function):
    """Yields the arguments of each call of a function or method in a file."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == function:
            yield node.args


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        (ProbeRequest, trial.RequestFields),
        (Rendezvous, trial.RendezvousFields),
        (RehearsalTraits, trial.FrameworkTraits),
    ],
)
def test_both_sides_have_the_same_fields(sent, received):
    assert sent.__struct_fields__ == tuple(received.__annotations__)


def test_the_collective_stages_are_those_of_the_all_reduce_probe():
    assert {arguments[0].value for arguments in calls(PROBES / "all_reduce.py", "enter_stage")} == COLLECTIVE_STAGES


@pytest.mark.parametrize(("function", "position"), [("expect", 1), ("enter_stage", 0)])
def test_every_id_is_a_literal_in_lower_case_with_hyphens(function, position):
    paths = [path for path in PROBES.rglob("*.py") if PROBES / "dryrun" not in path.parents]  # it has stages of its own
    ids = [ast.unparse(arguments[position]) for path in paths for arguments in calls(path, function)]
    assert ids
    assert [text for text in ids if not re.fullmatch(r"'[a-z]+(-[a-z]+)*'", text)] == []


def test_a_result_has_the_ids_of_its_stage_and_assertion_and_its_json_does_not(small):
    (small.venv.site / "stand_in.py").write_text(FAILING_DEVICE_PROBE)
    (small.venv.site / "stand_in.pth").write_text("import stand_in\n")
    result = envdoctor.check(python=small.venv.python, probe="device").probes[-1]
    assert (result.stage, result.failure.assertion) == ("train", "matmul-wrong")
    assert result.detail == "doing something: any sentence at all"

    text = run("--python", small.venv.python, *only("device"), "--format", "json").stdout
    assert json.loads(text)["probes"][-1]["failure"]["exception"] == "WrongResult"
    assert "matmul-wrong" not in text
    assert '"train"' not in text
