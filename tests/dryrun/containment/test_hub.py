"""A job reads the Hub as it really would, and its pushes succeed without reaching it."""

import socket
import sys

import pytest

from tests.support.containment import JOBS, attempt, details
from tests.support.dry_runs import write_llama
from tests.support.mock_hub import CONFIG, TOKEN, WEIGHTS, mock_server
from tests.support.stacks import JULY_2024, pins, stack

OUTCOMES = {
    "config": CONFIG.decode(),
    "cached": CONFIG.decode(),
    "range": "234",
    "redirected": WEIGHTS.decode(),
    "paths-info": len(WEIGHTS),
    "no-file": "EntryNotFoundError",
    "no-repository": "RepositoryNotFoundError",
    "gated": "GatedRepoError",
    "with-token": CONFIG.decode(),
    "push": [],
    "card-of-pushed": "EntryNotFoundError",
    "glob-in-pushed": [],
    "no-folder": "ValueError",
    "change-what-exists": None,
    "unreachable": "ConnectError",
}


@pytest.fixture(scope="module", params=["overlay", "landlock with requests", "nothing"])
def run(request, tmp_path_factory):
    kernel, _, is_old = request.param.partition(" ")
    python, folder = stack(*pins(*JULY_2024.split())) if is_old else sys.executable, tmp_path_factory.mktemp("job")
    with mock_server() as downloads, mock_server(downloads.url) as hub, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        job = [python, JOBS / "hub_job.py", TOKEN, f"http://127.0.0.1:{closed.getsockname()[1]}"]
        made = attempt(folder, kernel, *job, HF_ENDPOINT=hub.url, HF_HOME=folder / "cache", HF_HUB_OFFLINE=0)
    assert made["result"], made["output"]
    return made | {"requests": hub.requests + downloads.requests, "folder": folder}


@pytest.mark.parametrize("act", OUTCOMES)
def test_a_call_ends_as_it_really_would(run, act):
    assert run["result"][act] == OUTCOMES[act], run["output"]


def test_only_reads_reach_the_hub(run):
    others = {path.split("/")[-2] for method, path, _ in run["requests"] if method not in ("GET", "HEAD")}
    assert others == {"paths-info"}


def test_each_push_is_a_change(run):
    assert details(run, "network") == [
        "nothing was uploaded to tuned on the Hub",
        "nothing was uploaded to org/model on the Hub",
        "DELETE /api/repos/delete was not sent to the Hub",
    ]


def test_nothing_enters_the_cache(run):
    assert list(run["folder"].iterdir()) == []


def test_a_proxy_is_honoured(tmp_path):
    with mock_server() as proxy, mock_server() as hub:
        url = f"{hub.url}/org/model/resolve/main/config.json"
        job = [sys.executable, "-c", f"import urllib.request; urllib.request.urlopen({url!r})"]
        attempt(tmp_path, "overlay", *job, HF_ENDPOINT=hub.url, http_proxy=proxy.url, no_proxy="")
    assert proxy.requests == [("GET", url, None)]


@pytest.mark.slow
@pytest.mark.parametrize("is_old", [False, True], ids=["newest", "old"])
def test_the_trainer_and_models_push_and_go_on(tmp_path, is_old):
    python, model = stack(*pins(*JULY_2024.split())) if is_old else sys.executable, write_llama(tmp_path / "llama")
    with mock_server() as hub:
        job = [python, JOBS / "pushes.py", model]
        made = attempt(tmp_path, "overlay", *job, HF_ENDPOINT=hub.url, HF_TOKEN=TOKEN, HF_HUB_OFFLINE=0)
    assert made["status"] == 0, made["output"]
    assert {method for method, _, _ in hub.requests} <= {"GET", "HEAD"}
    assert details(made, "network") == [
        f"nothing was uploaded to {name} on the Hub" for name in ("tuned", "lab/merged")
    ]
