"""One node's part: it checks itself, tells the node that gathers, and joins the others in a probe."""

import socket
import time
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Report
from envdoctor.multinode import protocol as messages
from envdoctor.multinode.layout import Roster
from envdoctor.multinode.protocol import Checked, End, Hello, Start, Tried
from envdoctor.pipeline.flow import run_check
from envdoctor.pipeline.request import Request
from envdoctor.runtime.fork import ForkedCall, ForkedCallError

_RETRY_SECONDS = 0.2
_CONNECT_SECONDS = 5.0
_GRACE_SECONDS = 5.0


class Part(NamedTuple):
    checked: Checked
    status: int | None  # of the whole check; None if the node that gathers never said


def take_part(roster: Roster, request: Request, started: float) -> Part:
    assert roster.position is not None
    own = replace(request, timeout=request.timeout * messages.CHECKING)
    gathered_by = started + request.timeout * messages.GATHERING
    with ForkedCall(lambda: run_check(own), (started + own.timeout + gathered_by) / 2) as check:
        connection = _connect(roster, gathered_by)
        if connection:
            _send(connection, Hello(roster.token, roster.position, roster.name))
        try:
            checked = Checked(check.result(), free_port=_free_port())
        except (EnvdoctorError, ForkedCallError) as error:
            checked = Checked(problem=str(error), our_fault=isinstance(error, ForkedCallError))
    if connection is None:
        return Part(checked, None)
    with suppress(OSError), connection, connection.makefile("rb") as lines:
        _send(connection, checked)
        while True:
            connection.settimeout(max(started + request.timeout + _GRACE_SECONDS - time.monotonic(), 0.1))
            order = messages.decoded(lines.readline(messages.LONGEST_BYTES))
            if not (isinstance(order, Start) and checked.report):
                return Part(checked, order.status if isinstance(order, End) else None)
            _send(connection, Tried(_join(order, roster, checked.report, connection)))
    return Part(checked, None)


def _connect(roster: Roster, deadline: float) -> socket.socket | None:
    while (left := deadline - time.monotonic()) > 0:
        with suppress(OSError, UnicodeError):
            return socket.create_connection((roster.host, roster.port), min(left, _CONNECT_SECONDS))
        time.sleep(_RETRY_SECONDS)
    return None


def _send(connection: socket.socket, message: messages.Message) -> None:
    with suppress(OSError):  # which the next read tells
        connection.settimeout(_CONNECT_SECONDS * 6)
        connection.sendall(messages.encoded(message))


def _free_port() -> int:
    with socket.socket() as unused:
        unused.bind(("", 0))
        return int(unused.getsockname()[1])


def _join(order: Start, roster: Roster, report: Report, connection: socket.socket) -> ProbeResult:
    from envdoctor.probing.all_reduce import NAME, run_together
    from envdoctor.probing.request import Rendezvous

    host = order.host or roster.host
    rendezvous = Rendezvous(order.rank, order.ranks, host, order.port, order.on_gpu, order.one_machine)
    try:
        return run_together(report.environment, rendezvous, time.monotonic() + order.seconds, connection.fileno())
    except (EnvdoctorError, OSError) as error:
        return ProbeResult(name=NAME, status="skipped", detail=str(error), needed=True)
