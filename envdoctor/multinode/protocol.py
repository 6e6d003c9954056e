"""What a node and the one that gathers say to each other, a JSON line each. It needs no working torch."""

import ipaddress

import msgspec
from msgspec import Struct

from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Report

LONGEST_BYTES = 2**23
# Shares of --timeout: a node's own check, and the wait for the last of them. The rest is for the joint probe.
CHECKING, GATHERING = 0.55, 0.65


class Hello(Struct, tag=True):
    token: str
    position: int
    name: str


class Checked(Struct, tag=True):
    report: Report | None = None
    problem: str = ""  # why there is no report
    our_fault: bool = False
    free_port: int = 0  # for torch, should this node be rank 0


class Start(Struct, tag=True):
    rank: int
    ranks: int
    host: str | None  # of rank 0; None is the node that gathers
    port: int
    on_gpu: bool
    one_machine: bool
    seconds: float


class Tried(Struct, tag=True):
    probe: ProbeResult


class End(Struct, tag=True):
    status: int


Message = Hello | Checked | Start | Tried | End
_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


def encoded(message: Message) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def decoded(line: bytes) -> Message | None:
    """None at the end of the conversation, and for anything that is no part of it."""
    try:
        return _DECODER.decode(line)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
