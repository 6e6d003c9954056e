"""The agent, which runs on every node: it checks the node, reports to the coordinator, and joins the all-reduce."""

import socket
import time
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Report
from envdoctor.multinode import protocol
from envdoctor.multinode.layout import NodeLayout
from envdoctor.multinode.protocol import AllReduceResult, Finish, Hello, NodeCheckResult, StartAllReduce
from envdoctor.pipeline.flow import run_check
from envdoctor.pipeline.request import Request
from envdoctor.runtime.fork import ForkedCall, ForkedCallError

_RETRY_SECONDS = 0.2
_CONNECT_SECONDS = 5.0
_SEND_SECONDS = 30.0
_GRACE_SECONDS = 5.0  # after --timeout, for the coordinator to send the exit status


class AgentOutcome(NamedTuple):
    """What an agent knows when it ends."""

    checked: NodeCheckResult
    status: int | None  # the exit status of the whole check; None if the coordinator never sent one


def run_agent(layout: NodeLayout, request: Request, started: float) -> AgentOutcome:
    """Plays this node's part. `started` is the monotonic time from which the request's timeout counts."""
    assert layout.node_rank is not None
    node_request = replace(request, timeout=request.timeout * protocol.NODE_CHECK_SHARE)
    rendezvous_deadline = started + request.timeout * protocol.RENDEZVOUS_SHARE
    # A check that overruns its timeout is killed while there is still time to report that.
    kill_deadline = (started + node_request.timeout + rendezvous_deadline) / 2
    with ForkedCall(lambda: run_check(node_request), kill_deadline) as check:
        connection = _connect(layout, rendezvous_deadline)
        if connection:
            _send(connection, Hello(layout.token, layout.node_rank, layout.name))
        try:
            checked = NodeCheckResult(check.result(), free_port=_free_port())
        except (EnvdoctorError, ForkedCallError) as error:
            checked = NodeCheckResult(error=str(error), crashed=isinstance(error, ForkedCallError))
    if connection is None:
        return AgentOutcome(checked, None)
    return AgentOutcome(checked, _report(connection, checked, layout, started + request.timeout + _GRACE_SECONDS))


def _report(connection: socket.socket, checked: NodeCheckResult, layout: NodeLayout, deadline: float) -> int | None:
    """Sends the node's result, joins the all-reduce if told to, and returns the exit status if one arrives."""
    with suppress(OSError), connection, connection.makefile("rb") as lines:
        _send(connection, checked)
        while True:
            connection.settimeout(max(deadline - time.monotonic(), 0.1))
            message = protocol.decode(lines.readline(protocol.MAX_MESSAGE_BYTES))
            if isinstance(message, Finish):
                return message.status
            if not (isinstance(message, StartAllReduce) and checked.report):
                break
            _send(connection, AllReduceResult(_run_rank(message, layout, checked.report, connection)))
    return None


def _connect(layout: NodeLayout, deadline: float) -> socket.socket | None:
    """Connects to the coordinator, which may not be listening yet. Returns None at the deadline."""
    while (seconds := deadline - time.monotonic()) > 0:
        with suppress(OSError, UnicodeError):
            return socket.create_connection((layout.host, layout.port), min(seconds, _CONNECT_SECONDS))
        time.sleep(_RETRY_SECONDS)
    return None


def _send(connection: socket.socket, message: protocol.NodeMessage) -> None:
    with suppress(OSError):  # the next read shows that the connection is lost
        connection.settimeout(_SEND_SECONDS)
        connection.sendall(protocol.encode(message))


def _free_port() -> int:
    with socket.socket() as unused:
        unused.bind(("", 0))
        return int(unused.getsockname()[1])


def _run_rank(start: StartAllReduce, layout: NodeLayout, report: Report, connection: socket.socket) -> ProbeResult:
    """Runs this node's rank of the all-reduce. It gives up when the coordinator sends a message or disconnects."""
    from envdoctor.probing.all_reduce import NAME, run_all_reduce
    from envdoctor.probing.worker import Rendezvous

    host = start.host or layout.host
    rendezvous = Rendezvous(start.rank, start.world_size, host, start.port, start.on_gpu, start.one_machine)
    try:
        return run_all_reduce(report.environment, rendezvous, time.monotonic() + start.seconds, connection.fileno())
    except (EnvdoctorError, OSError) as error:
        return ProbeResult(name=NAME, status="skipped", detail=str(error), needed=True)
