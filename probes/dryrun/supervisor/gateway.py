"""The gateway, through which the hook reaches outside the containment. containment/gateway.py is its client."""

from __future__ import annotations

import array
import json
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_MAX_REQUEST_BYTES = 2**16
met_an_error = threading.Event()  # the network outside has really failed


def listen(scratch: Path) -> socket.socket:
    server, folder = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), os.open(scratch, os.O_PATH)
    server.bind(f"/proc/self/fd/{folder}/gateway")  # the whole path may be too long for a socket
    server.listen(socket.SOMAXCONN)
    os.close(folder)
    return server


def serve(server: socket.socket) -> None:
    while True:
        threading.Thread(target=_answer, args=[server.accept()[0]], daemon=True).start()


def _answer(client: socket.socket) -> None:
    with client, suppress(OSError, ValueError):
        request, *arguments = json.loads(client.recv(_MAX_REQUEST_BYTES))
        try:
            result = _REQUESTS[request](*arguments)
        except OSError as error:
            met_an_error.set()
            client.send(json.dumps({"error": type(error).__name__, "arguments": error.args}).encode())
            return
        if isinstance(result, socket.socket):
            with result:
                client.sendmsg([b"{}"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [result.fileno()]))])
        else:
            client.send(json.dumps({"result": result}).encode())


def _connect(family: int, address: list[Any], timeout: float | None) -> socket.socket:
    connection = socket.socket(family)
    try:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(timeout)
        connection.connect(tuple(address))
    except OSError:
        connection.close()
        raise
    return connection


def _statvfs(path: str) -> list[int]:
    """Describes the file system that holds the path, or would if it existed."""
    return list(os.statvfs(next(place for place in (Path(path), *Path(path).parents) if os.path.exists(place))))  # noqa: PTH110


_REQUESTS: dict[str, Any] = {"resolve": socket.getaddrinfo, "connect": _connect, "statvfs": _statvfs}
