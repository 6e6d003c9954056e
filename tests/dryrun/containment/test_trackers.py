"""Each real tracker lets the job go on, and gets no run."""

import pytest

from tests.support.containment import JOBS, attempt, details
from tests.support.mock_hub import mock_server
from tests.support.stacks import stack

pytestmark = pytest.mark.slow
TRACKERS = ("Weights & Biases", "MLflow", "Neptune", "SwanLab", "Trackio", "Comet", "ClearML")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    python = stack("wandb", "mlflow-skinny", "comet_ml", "neptune", "clearml", "swanlab", "trackio")
    folder = tmp_path_factory.mktemp("tracked")
    with mock_server() as server:
        made = attempt(folder, "overlay", python, JOBS / "tracked.py", server.url, HOME=folder, HF_HUB_OFFLINE=1)
    return made | {"requests": server.requests, "left": list(folder.iterdir())}


def test_the_job_goes_on(run):
    assert (run["status"], run["result"]) == (0, []), run["output"]


def test_nothing_is_sent_or_left(run):
    assert run["requests"] + run["left"] == []


def test_each_tracker_is_a_change(run):
    assert details(run, "network") == [f"{tracker} got no run" for tracker in TRACKERS]
