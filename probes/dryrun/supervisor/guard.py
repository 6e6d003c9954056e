"""The guard, which answers the system calls that seccomp holds. It covers native code and every subprocess."""

from __future__ import annotations

import errno
import os
import socket
import struct
from contextlib import suppress
from typing import Callable

from ..peers import Peers, refusal
from ..process_tree import ProcessTree
from .plan import report_change, send
from .seccomp import Call, calls

_MAX_ADDRESS_BYTES = 128


class Guard:
    """Judges connections and signals, and leaves each call on a file to `on_file`."""

    def __init__(self, peers: Peers, on_file: Callable[[Call], int | None]) -> None:
        self._peers, self._on_file = peers, on_file
        self._job = ProcessTree(os.getpid())

    def serve(self, listener: int) -> None:
        handlers = {"connect": self._on_connect, "kill": self._on_kill}
        for call in calls(listener):
            try:
                call.answer(handlers.get(call.action, self._on_file)(call))
            except OSError as error:
                call.answer(-(error.errno or errno.EIO))
            except Exception as error:
                send(event="stopped", reason=f"its guard failed on a call of {call.action}: {error!r}")
                call.answer(-errno.EIO)

    def _on_connect(self, call: Call) -> int | None:
        address = call.memory("address", min(call.integer("length"), _MAX_ADDRESS_BYTES))
        padded = address.ljust(_MAX_ADDRESS_BYTES, b"\0")
        family, port = struct.unpack_from("H", padded)[0], struct.unpack_from("!H", padded, 2)[0]
        if family == socket.AF_UNIX:
            name = os.fsdecode(address[2:])
            peer = self._peers.forbidden_socket(name if name[:1] == "\0" else call.absolute(name.partition("\0")[0]))
        elif family in (socket.AF_INET, socket.AF_INET6):
            host = socket.inet_ntop(family, padded[4:8] if family == socket.AF_INET else padded[8:24])
            peer = self._peers.forbidden_host(host, port)
        else:
            return None
        if peer is None:
            return None
        report_change("network", refusal(peer))
        return call.integer("size") if "size" in call.arguments else -errno.ECONNREFUSED  # a datagram just gets lost

    def _on_kill(self, call: Call) -> int | None:
        """Hides other processes from signals, as a PID namespace does."""
        target = call.integer("pid")
        if target == 0 or call.integer("signal") == 0 or abs(target) in self._job:
            return None
        for pid in self._job.pids():
            with suppress(OSError):
                if os.getpgid(pid) == -target:  # a group whose leader has exited
                    return None
        return -errno.ESRCH
