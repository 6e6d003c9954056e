"""The node that gathers: it hears each node's check, starts the joint probe, and says how it all ended."""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.probe import ProbeResult
from envdoctor.multinode import protocol as messages
from envdoctor.multinode.layout import MEETING, Roster
from envdoctor.multinode.protocol import Checked, End, Hello, Start, Tried

_POLL_SECONDS = 0.2
_SEND_SECONDS = 2.0
_LONGEST_HELLO = 4096
_AFTER_A_FAILURE_SECONDS = 10.0  # for the other ranks to fail too
_LAST_WORDS_SECONDS = 3.0


class Node:
    """What is known of one, so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.connection: socket.socket | None = None
        self.address: str | None = None  # None until it is heard from
        self.checked: Checked | None = None
        self.joined = False
        self.tried: ProbeResult | None = None
        self.tried_at = 0.0

    def tell(self, message: messages.Message) -> None:
        if self.connection:
            with suppress(OSError):
                self.connection.sendall(messages.encoded(message))


class Gathering:
    def __init__(self, roster: Roster) -> None:
        self.nodes = [Node(name) for name in roster.names]
        self._troubled = False  # has a rank given up, or been lost?
        self._token = roster.token
        self._listener = _listen(roster)
        self.port: int = self._listener.getsockname()[1]
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._awaited: set[Node] = set()

    def __enter__(self) -> "Gathering":
        return self

    def __exit__(self, *_: object) -> None:
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()  # type: ignore[union-attr]
        self._selector.close()

    def hear_checks(self, deadline: float, hopeless: Callable[[], bool]) -> None:
        self._awaited = set(self.nodes)
        self._serve(deadline, hopeless)

    def try_together(self, nodes: list[Node], on_gpu: bool, deadline: float) -> None:
        first = nodes[0]
        assert first.checked and first.address
        # A node that reached us over loopback is this machine, and each knows its own way here.
        host = None if messages.is_loopback(first.address) else first.address
        one_machine = all(messages.is_loopback(node.address or "") for node in nodes)
        seconds = deadline - time.monotonic() - _LAST_WORDS_SECONDS
        for rank, node in enumerate(nodes):
            node.joined = True
            node.tell(Start(rank, len(nodes), host, first.checked.free_port, on_gpu, one_machine, seconds))
        self._awaited = {node for node in nodes if node.connection}
        self._serve(deadline, lambda: self._troubled)
        self._serve(min(deadline, time.monotonic() + _AFTER_A_FAILURE_SECONDS), lambda: False)

    def end(self, status: int) -> None:
        for node in self.nodes:
            node.tell(End(status))

    def _serve(self, deadline: float, enough: Callable[[], bool]) -> None:
        while self._awaited and (left := deadline - time.monotonic()) > 0 and not enough():
            for key, _ in self._selector.select(min(left, _POLL_SECONDS)):
                if key.fileobj is self._listener:
                    self._accept()
                else:
                    self._read(key.data)

    def _accept(self) -> None:
        with suppress(OSError):
            connection, (address, *_) = self._listener.accept()
            connection.settimeout(_SEND_SECONDS)
            self._selector.register(connection, selectors.EVENT_READ, _Caller(connection, address))

    def _read(self, caller: "_Caller") -> None:
        data = b""
        with suppress(OSError):
            data = caller.connection.recv(2**20)
        *lines, caller.unread = (caller.unread + data).split(b"\n")
        understood = all(self._take(caller, messages.decoded(line)) for line in lines)
        if not (data and understood) or len(caller.unread) > (
            messages.LONGEST_BYTES if caller.node else _LONGEST_HELLO
        ):
            self._selector.unregister(caller.connection)
            caller.connection.close()
            if node := caller.node:
                node.connection = None
                self._awaited.discard(node)
                self._troubled |= node.joined and not node.tried

    def _take(self, caller: "_Caller", message: messages.Message | None) -> bool:
        node = caller.node
        if node is None:
            if isinstance(message, Hello) and message.token == self._token and 0 <= message.position < len(self.nodes):
                node = self.nodes[message.position]
                if node.address is None:
                    caller.node, node.name = node, message.name
                    node.connection, node.address = caller.connection, caller.address.removeprefix("::ffff:")
            return caller.node is not None
        if isinstance(message, Checked) and not node.checked:
            node.checked = message
        elif isinstance(message, Tried) and node.joined:
            node.tried, node.tried_at = message.probe, time.monotonic()
            self._troubled |= message.probe.status != "passed"
        else:
            return False
        self._awaited.discard(node)
        return True


class _Caller:
    def __init__(self, connection: socket.socket, address: str) -> None:
        self.connection, self.address = connection, address
        self.unread = b""
        self.node: Node | None = None


def _listen(roster: Roster) -> socket.socket:
    import resource

    with suppress(OSError, ValueError):  # a connection a node
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    local = messages.is_loopback(roster.host)
    both = not local and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or (local and ":" in roster.host) else socket.AF_INET
    try:
        address = roster.host if local else "", roster.port
        listener = socket.create_server(address, family=family, backlog=4096, dualstack_ipv6=both)
    except OSError as error:
        raise EnvdoctorError(
            f"--all-nodes cannot listen on port {roster.port} ({error.strerror}); choose one with {MEETING}=HOST:PORT"
        ) from None
    listener.setblocking(False)
    return listener
