"""This machine's network interfaces, as gloo and NCCL see them: through getifaddrs."""

import ctypes
import os
import socket
import sys
from typing import NamedTuple

_IFF_RUNNING = 0x40
_IPV6_LOOPBACK = bytes(15) + b"\1"


class Address(NamedTuple):
    interface: str
    ipv6: bool
    running: bool
    ipv6_loopback: bool = False


class _SocketAddress(ctypes.Structure):
    """sockaddr_in6, which begins as every other socket address does."""

    _fields_ = (("family", ctypes.c_ushort), ("port_and_flow", ctypes.c_ubyte * 6), ("address", ctypes.c_ubyte * 16))


class _Entry(ctypes.Structure):
    """The start of struct ifaddrs."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.POINTER(_SocketAddress)),
    )


def interface_addresses() -> list[Address] | None:
    """One for each IP address. None if they cannot be listed, or on another system than Linux."""
    if sys.platform != "linux":
        return None
    libc, first = ctypes.CDLL(None), ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)):
        return None
    found, pointer = [], first.value
    while pointer:
        entry = _Entry.from_address(pointer)
        if entry.address and entry.address.contents.family in (socket.AF_INET, socket.AF_INET6):
            ipv6 = entry.address.contents.family == socket.AF_INET6
            loopback = ipv6 and bytes(entry.address.contents.address) == _IPV6_LOOPBACK
            found.append(Address(os.fsdecode(entry.name), ipv6, bool(entry.flags & _IFF_RUNNING), loopback))
        pointer = entry.next
    libc.freeifaddrs(first)
    return found
