"""Lists the node's network interfaces through getifaddrs, as gloo and NCCL do."""

import ctypes
import os
import socket
import sys
from typing import NamedTuple

_IFF_RUNNING = 0x40
_IPV6_LOOPBACK = bytes(15) + b"\1"


class Address(NamedTuple):
    """One IP address of a network interface."""

    interface: str
    ipv6: bool
    running: bool
    ipv6_loopback: bool = False


class _SocketAddress(ctypes.Structure):
    """C's struct sockaddr_in6, whose first field every other socket address shares."""

    _fields_ = (("family", ctypes.c_ushort), ("port_and_flow", ctypes.c_ubyte * 6), ("address", ctypes.c_ubyte * 16))


class _IfAddrs(ctypes.Structure):
    """The first fields of C's struct ifaddrs."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.POINTER(_SocketAddress)),
    )


def interface_addresses() -> list[Address] | None:
    """Returns the node's IP addresses. None if they cannot be listed, or if the system is not Linux."""
    if sys.platform != "linux":
        return None
    libc, first = ctypes.CDLL(None), ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)):
        return None
    addresses, pointer = [], first.value
    while pointer:
        entry = _IfAddrs.from_address(pointer)
        if entry.address and entry.address.contents.family in (socket.AF_INET, socket.AF_INET6):
            ipv6 = entry.address.contents.family == socket.AF_INET6
            loopback = ipv6 and bytes(entry.address.contents.address) == _IPV6_LOOPBACK
            addresses.append(Address(os.fsdecode(entry.name), ipv6, bool(entry.flags & _IFF_RUNNING), loopback))
        pointer = entry.next
    libc.freeifaddrs(first)
    return addresses
