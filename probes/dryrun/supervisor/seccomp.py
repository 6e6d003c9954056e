"""Has the kernel hold some of the job's system calls until the keeper has answered them."""

from __future__ import annotations

import array
import ctypes
import errno
import fcntl
import os
import signal
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import Iterator

from . import libc, syscalls

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_NUMBER_OFFSET, _ARCH_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_AT_FDCWD = -100
_PATH_MAX = 4096
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Call:
    """A system call that is being held."""

    def __init__(self, listener: int, notification: bytearray) -> None:
        self._listener = listener
        self._id, self.pid, _, number, _, _, *values = _NOTIFICATION.unpack(notification)
        call = syscalls.BY_NUMBER[number]
        self.action = call.action
        self.arguments: dict[str, int] = dict(zip(call.arguments.split(), values))
        if call.action == "open":
            self.arguments.setdefault("flags", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def integer(self, name: str, default: int = 0) -> int:
        return ctypes.c_int(self.arguments.get(name, default)).value

    def memory(self, name: str, size: int) -> bytes:
        descriptor = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, self.arguments[name])
        finally:
            os.close(descriptor)

    def text(self, name: str) -> str:
        return os.fsdecode(self.memory(name, _PATH_MAX).partition(b"\0")[0]) if self.arguments.get(name) else ""

    def path(self, prefix: str = "") -> str:
        """Returns the absolute path that the call names, by a string, a descriptor or both."""
        text, folder = self.text(f"{prefix}path"), self.integer(f"{prefix}at", _AT_FDCWD)
        if not text and folder == _AT_FDCWD:
            raise OSError(errno.ENOENT, "the path is empty")
        return self.absolute(text, folder)

    def absolute(self, text: str, folder: int = _AT_FDCWD) -> str:
        if text.startswith("/"):
            return text.replace("/proc/self/", f"/proc/{self.pid}/", 1) if text.startswith("/proc/self/") else text
        link = f"/proc/{self.pid}/cwd" if folder == _AT_FDCWD else f"/proc/{self.pid}/fd/{folder}"
        base = os.readlink(link)
        if text:
            return f"{base}/{text}"
        return base if base.startswith("/") and not base.endswith(" (deleted)") else link

    def give(self, descriptor: int, *, close_on_exec: bool) -> int:
        """Copies a descriptor into the calling process, and returns its number there."""
        request = bytearray(struct.pack("Q4I", self._id, 0, descriptor, 0, os.O_CLOEXEC if close_on_exec else 0))
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request))

    def answer(self, result: int | None) -> None:
        """Ends the call with this result, a negative one being an errno. With None, the kernel carries it out."""
        fields = (0, 0, _CONTINUE) if result is None else (max(result, 0), min(result, 0), 0)
        with suppress(OSError):  # a signal has interrupted it
            fcntl.ioctl(self._listener, _SEND, bytearray(struct.pack("QqiI", self._id, *fields)))


def calls(listener: int) -> Iterator[Call]:
    while True:
        with suppress(FileNotFoundError, InterruptedError):
            fcntl.ioctl(listener, _RECEIVE, notification := bytearray(_NOTIFICATION.size))
            yield Call(listener, notification)


def install_filter(channel: socket.socket) -> None:
    """Filters this process and its descendants, and sends the listener down the channel."""
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *fields) for fields in _program()))
    program = struct.pack("HP", len(instructions) // 8, ctypes.addressof(instructions))
    try:
        listener = libc.call("syscall", syscalls.SECCOMP, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program)
    except OSError:  # before Linux 5.19
        listener = libc.call("syscall", syscalls.SECCOMP, _SET_MODE_FILTER, _NEW_LISTENER, program)
    channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))])
    os.close(listener)


def receive_listener(channel: socket.socket) -> int:
    _, attached, _, _ = channel.recvmsg(1, socket.CMSG_SPACE(4))
    if not attached:
        raise OSError(errno.ENOSYS, "the filter was not installed")
    return array.array("i", attached[0][2])[0]


def is_available() -> bool:
    """Tries all that the guard needs on a child. That takes Linux 5.9, and the right to read a child's memory."""
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        with suppress(OSError):
            ours.close()
            libc.forbid_new_privileges()
            install_filter(theirs)
            Path("/").mkdir()
        os._exit(0)
    theirs.close()
    try:
        with ours, os.fdopen(receive_listener(ours), "rb") as listener:
            call = next(calls(listener.fileno()))
            call.give(ours.fileno(), close_on_exec=True)
            return call.path() == "/"
    except OSError:
        return False
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _program() -> Iterator[tuple[int, int, int, int]]:
    """Yields BPF instructions: the code, how many to skip if true and if false, and the operand."""
    yield from [(_LOAD, 0, 0, _ARCH_OFFSET), (_IF_EQUAL, 1, 0, syscalls.AUDIT_ARCH), (_RETURN, 0, 0, _ALLOW)]
    yield _LOAD, 0, 0, _NUMBER_OFFSET
    for number in syscalls.WITHHELD:
        yield from [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for number, call in syscalls.BY_NUMBER.items():
        # Opening to read and sending on a connected socket are too frequent to hold.
        name, bits = {"open": ("flags", _WRITING), "connect": ("length", 0xFFFFFFFF)}.get(call.action, ("", 0))
        names, steps = call.arguments.split(), [(_RETURN, 0, 0, _NOTIFY)]
        if name in names:
            test = [(_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * names.index(name)), (_IF_ANY_BIT, 0, 1, bits)]
            steps = [*test, *steps, (_RETURN, 0, 0, _ALLOW)]
        yield from [(_IF_EQUAL, 0, len(steps), number), *steps]
    yield _RETURN, 0, 0, _ALLOW
