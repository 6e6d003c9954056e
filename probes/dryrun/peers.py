"""Decides whom the job may connect to: itself, and the services that look names up or drive a GPU."""

from __future__ import annotations

import ipaddress
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Iterator

from .process_tree import ProcessTree

SERVICE_FOLDERS = (
    "/run/nscd", "/run/nslcd", "/run/samba/winbindd", "/run/systemd/resolve", "/run/systemd/userdb",
    "/var/lib/sss/pipes", "/run/nvidia-persistenced", "/run/nvidia-fabricmanager", "/tmp/nvidia-mps",
)  # fmt: skip
_DNS_PORT = 53
_WITHOUT_PEER = {"tcp": b"0A", "tcp6": b"0A", "udp": b"07", "udp6": b"07"}  # the state of a server's socket


def refusal(peer: str) -> str:
    return f"a connection to {peer} was refused"


def is_local_address(host: str) -> bool:
    with suppress(ValueError, OSError):
        address = ipaddress.ip_address(host.partition("%")[0])
        address = getattr(address, "ipv4_mapped", None) or address
        if address.is_loopback or address.is_unspecified:
            return True
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as trial:
            trial.bind((str(address), 0))
            return not address.is_multicast
    return False


class Peers:
    """The sockets of a job, and of everybody else. Each method returns the name of a forbidden peer, or None."""

    def __init__(self, scratch: Path, keeper: int, host_tables: str = "/proc/net") -> None:
        self._job = ProcessTree(keeper)
        self._started = scratch / "settings.json"  # was written just before the job started
        self._table_folders = {"/proc/net", host_tables}

    def forbidden_host(self, host: str, port: int) -> str | None:
        if port == _DNS_PORT:
            return None
        if is_local_address(host):
            servers = {
                row[9]
                for table, state in _WITHOUT_PEER.items()
                for row in self._rows(table)
                if row[3] == state and row[1].endswith(b":%04X" % port)
            }
            if not servers or self._has_any(servers):
                return None
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def forbidden_socket(self, name: str) -> str | None:
        """Judges a Unix socket, by its absolute path or its abstract name."""
        if name.startswith("\0"):
            shown = name.replace("\0", "@")
            servers = {row[6] for row in self._rows("unix") if row[7:] == [os.fsencode(shown)]}
            return shown.rstrip("@") if servers and not self._has_any(servers) else None
        with suppress(OSError):
            path = Path(name).resolve()
            is_service = any(Path(folder) in path.parents for folder in SERVICE_FOLDERS)
            if not is_service and path.stat().st_mtime <= self._started.stat().st_mtime:
                return str(path)
        return None

    def _rows(self, table: str) -> Iterator[list[bytes]]:
        for folder in self._table_folders:
            with suppress(OSError):
                yield from map(bytes.split, Path(folder, table).read_bytes().splitlines()[1:])

    def _has_any(self, inodes: set[bytes]) -> bool:
        wanted = {f"socket:[{inode.decode()}]" for inode in inodes}
        for pid in self._job.pids():
            for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
                with suppress(OSError):
                    if os.readlink(descriptor) in wanted:
                        return True
        return False
