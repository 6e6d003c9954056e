"""A job reaches its own servers, and nobody else's."""

import select
import socket
import sys

import pytest

from tests.support.containment import JOBS, attempt, details, open_folder
from tests.support.mock_hub import mock_server


@pytest.fixture(scope="module", params=["overlay", "old-overlay", "landlock", "nothing"])
def run(request):
    with (
        open_folder() as top,
        mock_server() as server,
        socket.socket(socket.AF_UNIX) as agent,
        socket.socket(type=socket.SOCK_DGRAM) as metrics,
    ):
        agent.bind(path := str(top / "agent"))
        agent.listen()
        metrics.bind(("127.0.0.1", 0))
        ways = "python" if request.param == "nothing" else "all"
        job = [sys.executable, JOBS / "connections.py", server.server_port, metrics.getsockname()[1], path, ways]
        made = attempt(top, request.param, *job)
        assert made["result"], made["output"]
        received = server.requests + select.select([agent, metrics], [], [], 0)[0]
        yield made | {"received": received, "port": server.server_port, "agent": path, "kernel": request.param}


def test_nothing_arrives(run):
    assert run["received"] == []


def test_each_connection_to_another_is_refused(run):
    assert {name for name, outcome in run["result"].items() if outcome == "worked"} == {"own-server", "python-datagram"}


def test_a_refused_connection_is_a_change(run):
    assert f"a connection to {run['agent']} was refused" in details(run, "network")
    if run["kernel"] == "old-overlay":  # nothing sees the host's ports there
        assert "the containment may have caused the error 'Connection refused'" in details(run, "network")
    else:
        assert f"a connection to 127.0.0.1:{run['port']} was refused" in details(run, "network")
