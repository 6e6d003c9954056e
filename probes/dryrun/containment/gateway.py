"""Asks the gateway in supervisor/gateway.py for what lies outside the containment."""

from __future__ import annotations

import _socket
import array
import json
import os
import posix
from typing import Any

from ..settings import SCRATCH
from .errors import raise_for_job

_MAX_ANSWER_BYTES = 2**16
_ERRORS = {"gaierror": _socket.gaierror, "TimeoutError": _socket.timeout, "timeout": _socket.timeout}


def ask(request: str, *arguments: object) -> Any:
    """Returns the result, which for a connection is its descriptor. Raises the OSError that the request met."""
    client, folder = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET), posix.open(SCRATCH, os.O_PATH)
    try:
        client.settimeout(None)
        client.connect(f"/proc/{os.getpid()}/fd/{folder}/gateway")
        client.send(json.dumps([request, *arguments]).encode())
        message, attached, _, _ = client.recvmsg(_MAX_ANSWER_BYTES, _socket.CMSG_SPACE(4))
    finally:
        client.close()
        os.close(folder)
    answer = json.loads(message)
    if "error" in answer:
        raise_for_job(_ERRORS.get(answer["error"], OSError)(*answer["arguments"]))
    return array.array("i", attached[0][2])[0] if attached else answer["result"]
