"""The messages between the agents and the coordinator: one line of JSON each, so that no working torch is needed.

An agent sends Hello and NodeCheckResult. The coordinator may send StartAllReduce, which the agent answers with
AllReduceResult. The coordinator's Finish ends the connection.
"""

import ipaddress

import msgspec
from msgspec import Struct

from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Report

MAX_MESSAGE_BYTES = 2**23
# Shares of --timeout, both counted from the start. The time after them is for the all-reduce.
NODE_CHECK_SHARE = 0.55  # for a node's own check
RENDEZVOUS_SHARE = 0.65  # until the coordinator stops waiting for the nodes' results


class Hello(Struct, tag=True):
    """An agent says which job and which node it belongs to."""

    token: str
    node_rank: int
    name: str


class NodeCheckResult(Struct, tag=True):
    """An agent gives the result of its node's own check."""

    report: Report | None = None
    error: str = ""  # why there is no report
    crashed: bool = False  # whether the error is a fault in envdoctor itself
    free_port: int = 0  # for torch's store, in case this node becomes rank 0


class StartAllReduce(Struct, tag=True):
    """The coordinator tells an agent to run one rank of the all-reduce probe."""

    rank: int
    world_size: int
    host: str | None  # of rank 0; None means the coordinator's host
    port: int
    on_gpu: bool
    one_machine: bool
    seconds: float


class AllReduceResult(Struct, tag=True):
    """An agent gives the result of its rank."""

    probe: ProbeResult


class Finish(Struct, tag=True):
    """The coordinator gives the exit status of the whole check."""

    status: int


NodeMessage = Hello | NodeCheckResult | StartAllReduce | AllReduceResult | Finish
_DECODER: msgspec.json.Decoder[NodeMessage] = msgspec.json.Decoder(NodeMessage)


def encode(message: NodeMessage) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def decode(line: bytes) -> NodeMessage | None:
    """Returns None at the end of the stream, and for any line that is not one of these messages."""
    try:
        return _DECODER.decode(line)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
