"""The coordinator: a TCP server that collects the nodes' checks, starts the all-reduce and sends the exit status."""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.probe import ProbeResult
from envdoctor.multinode import protocol
from envdoctor.multinode.layout import RDZV_ENDPOINT, NodeLayout
from envdoctor.multinode.protocol import AllReduceResult, Finish, Hello, NodeCheckResult, StartAllReduce

_POLL_SECONDS = 0.2
_SEND_SECONDS = 2.0
_MAX_HELLO_BYTES = 4096
_AFTER_FAILURE_SECONDS = 10.0  # once one rank has failed, for the others to report their failures too
_REPORTING_SECONDS = 3.0  # the ranks time out this long before the deadline, so that they can still report it


class Node:
    """What the coordinator knows about one node so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.connection: socket.socket | None = None
        self.address: str | None = None  # None until its agent has connected
        self.check_result: NodeCheckResult | None = None
        self.in_all_reduce = False  # whether it was told to run a rank of the all-reduce
        self.all_reduce_result: ProbeResult | None = None  # the result of that rank
        self.all_reduce_result_at = 0.0  # the monotonic time at which that result arrived

    def send(self, message: protocol.NodeMessage) -> None:
        """Sends a message to the node's agent, if it is still connected."""
        if self.connection:
            with suppress(OSError):
                self.connection.sendall(protocol.encode(message))


class _Client:
    """An accepted connection. It belongs to no node until it has sent a valid Hello."""

    def __init__(self, connection: socket.socket, address: str) -> None:
        self.connection = connection
        self.address = address
        self.buffer = b""  # the start of a line whose end has not arrived
        self.node: Node | None = None


class Coordinator:
    """Listens for the agents of one job, and records what they report in `nodes`."""

    def __init__(self, layout: NodeLayout) -> None:
        self.nodes = [Node(name) for name in layout.names]
        self._rank_failed = False  # whether a rank of the all-reduce has failed or disconnected
        self._token = layout.token
        self._listener = _listen(layout)
        self.port: int = self._listener.getsockname()[1]
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._awaited: set[Node] = set()

    def __enter__(self) -> "Coordinator":
        return self

    def __exit__(self, *_: object) -> None:
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()  # type: ignore[union-attr]
        self._selector.close()

    def collect_checks(self, deadline: float, should_stop: Callable[[], bool]) -> None:
        """Waits until every node has sent the result of its own check, or has disconnected."""
        self._awaited = set(self.nodes)
        self._serve(deadline, should_stop)

    def run_all_reduce(self, nodes: list[Node], deadline: float, *, on_gpu: bool) -> None:
        """Starts one rank on each of these nodes, and waits for their results."""
        first = nodes[0]
        assert first.check_result and first.address
        # A node that connected over loopback is this machine, whose address every agent already has.
        host = None if protocol.is_loopback(first.address) else first.address
        one_machine = all(protocol.is_loopback(node.address or "") for node in nodes)
        seconds = deadline - time.monotonic() - _REPORTING_SECONDS
        for rank, node in enumerate(nodes):
            node.in_all_reduce = True
            node.send(
                StartAllReduce(rank, len(nodes), host, first.check_result.free_port, on_gpu, one_machine, seconds)
            )
        self._awaited = {node for node in nodes if node.connection}
        self._serve(deadline, lambda: self._rank_failed)
        self._serve(min(deadline, time.monotonic() + _AFTER_FAILURE_SECONDS), lambda: False)

    def finish(self, status: int) -> None:
        """Sends the exit status to every node."""
        for node in self.nodes:
            node.send(Finish(status))

    def _serve(self, deadline: float, should_stop: Callable[[], bool]) -> None:
        """Handles connections and messages until no node is awaited, the deadline passes, or it should stop."""
        while self._awaited and (seconds := deadline - time.monotonic()) > 0 and not should_stop():
            for key, _ in self._selector.select(min(seconds, _POLL_SECONDS)):
                if key.fileobj is self._listener:
                    self._accept()
                else:
                    self._read(key.data)

    def _accept(self) -> None:
        with suppress(OSError):
            connection, (address, *_) = self._listener.accept()
            connection.settimeout(_SEND_SECONDS)
            self._selector.register(connection, selectors.EVENT_READ, _Client(connection, address))

    def _read(self, client: _Client) -> None:
        """Handles what a client has sent, and disconnects it at the end of its stream or if it breaks the protocol."""
        data = b""
        with suppress(OSError):
            data = client.connection.recv(2**20)
        *lines, client.buffer = (client.buffer + data).split(b"\n")
        is_valid = all(self._handle(client, protocol.decode(line)) for line in lines)
        limit = protocol.MAX_MESSAGE_BYTES if client.node else _MAX_HELLO_BYTES
        if not data or not is_valid or len(client.buffer) > limit:
            self._disconnect(client)

    def _disconnect(self, client: _Client) -> None:
        self._selector.unregister(client.connection)
        client.connection.close()
        if node := client.node:
            node.connection = None
            self._awaited.discard(node)
            if node.in_all_reduce and not node.all_reduce_result:
                self._rank_failed = True

    def _handle(self, client: _Client, message: protocol.NodeMessage | None) -> bool:
        """Records one message. Returns False if the protocol does not allow it at this point."""
        node = client.node
        if node is None:
            return isinstance(message, Hello) and self._register(client, message)
        if isinstance(message, NodeCheckResult) and not node.check_result:
            node.check_result = message
        elif isinstance(message, AllReduceResult) and node.in_all_reduce:
            node.all_reduce_result = message.probe
            node.all_reduce_result_at = time.monotonic()
            if message.probe.status != "passed":
                self._rank_failed = True
        else:
            return False
        self._awaited.discard(node)
        return True

    def _register(self, client: _Client, hello: Hello) -> bool:
        """Makes the client a node's agent. Returns False if it is of another job, or that node has had an agent."""
        if hello.token != self._token or not 0 <= hello.node_rank < len(self.nodes):
            return False
        node = self.nodes[hello.node_rank]
        if node.address is not None:
            return False
        client.node = node
        node.name = hello.name
        node.connection = client.connection
        node.address = client.address.removeprefix("::ffff:")  # as a dual-stack socket shows an IPv4 address
        return True


def _listen(layout: NodeLayout) -> socket.socket:
    """Listens on every interface, or only on loopback if that is the rendezvous host."""
    import resource

    with suppress(OSError, ValueError):  # each node's connection takes a file descriptor
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    if protocol.is_loopback(layout.host):
        host, dualstack = layout.host, False
    else:
        host, dualstack = "", socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dualstack or ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, layout.port), family=family, backlog=4096, dualstack_ipv6=dualstack)
    except OSError as error:
        raise EnvdoctorError(
            f"--all-nodes cannot listen on port {layout.port} ({error.strerror}); "
            f"choose another with {RDZV_ENDPOINT}=HOST:PORT"
        ) from None
    listener.setblocking(False)
    return listener
