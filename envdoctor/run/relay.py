"""Passes one of the job's output streams on, and keeps its start and its end."""

import os
import select
import subprocess
import termios
from collections import deque
from concurrent.futures import wait
from contextlib import suppress

from envdoctor.runtime.threads import call_in_thread

_CHUNK_BYTES = 2**16
_HEAD_BYTES = 2**19
_TAIL_BYTES = 2**22
_PIPE_CAPACITY_BYTES = 2**20  # the most that can be unread when the job exits
_WINDOW_SIZE_BYTES = 8


class Transcript:
    """The start and the end of a stream, in bounded memory."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail: deque[bytearray] = deque([bytearray()], maxlen=_TAIL_BYTES // _CHUNK_BYTES)
        self._has_gap = False

    def add(self, data: bytes) -> None:
        if len(self._head) < _HEAD_BYTES:
            self._head += data
            return
        if len(self._tail[-1]) >= _CHUNK_BYTES:
            self._has_gap = len(self._tail) == self._tail.maxlen
            self._tail.append(bytearray())
        self._tail[-1] += data

    def __bytes__(self) -> bytes:
        separator = b"\n" if self._has_gap else b""
        return b"".join([self._head, separator, *self._tail])


class Relay:
    """Copies what the job writes to `write_end` to a destination. `write_end` is a terminal if the destination is."""

    def __init__(self, destination: int) -> None:
        self.transcript = Transcript()
        self.write_error: str | None = None  # why some output could not be passed on
        self._destination, self._is_terminal = destination, os.isatty(destination)
        self._read_end, self.write_end = os.openpty() if self._is_terminal else os.pipe()
        self._job_exited, self._job_running = os.pipe()  # closing the second makes the first readable
        self._open = True
        if self._is_terminal:
            settings = termios.tcgetattr(self.write_end)
            settings[1] &= ~termios.OPOST  # the real terminal translates line ends
            termios.tcsetattr(self.write_end, termios.TCSANOW, settings)
            self.resize()

    def resize(self) -> None:
        """Gives the job's terminal the size of the real one."""
        import fcntl

        if self._is_terminal and self._open:
            with suppress(OSError):
                size = fcntl.ioctl(self._destination, termios.TIOCGWINSZ, bytes(_WINDOW_SIZE_BYTES))
                fcntl.ioctl(self._read_end, termios.TIOCSWINSZ, size)

    def start(self) -> None:
        """Starts copying. Call it once the job has its own copy of `write_end`."""
        os.close(self.write_end)
        os.set_blocking(self._read_end, False)
        self._copying = call_in_thread(self._copy)

    def finish(self) -> None:
        """Copies what the job left unread. Its background processes may go on writing, so `cat` then takes over."""
        os.close(self._job_running)
        wait([self._copying])
        if self._open:
            os.set_blocking(self._read_end, True)
            with suppress(OSError):
                subprocess.Popen(["cat"], stdin=self._read_end, stdout=self._destination, stderr=subprocess.DEVNULL)

    def _copy(self) -> None:
        bytes_after_exit = 0
        while bytes_after_exit < _PIPE_CAPACITY_BYTES:
            readable, _, _ = select.select([self._read_end, self._job_exited], [], [])
            exited = self._job_exited in readable
            try:
                data = os.read(self._read_end, _CHUNK_BYTES)
            except BlockingIOError:
                if exited:
                    return
                continue
            except OSError:  # how a terminal says that its other end is closed
                data = b""
            self.transcript.add(data)
            if not data or not self._write(data):
                self._open = False
                os.close(self._read_end)  # so that a job whose reader has gone meets SIGPIPE, as it would have
                return
            if exited:
                bytes_after_exit += len(data)

    def _write(self, data: bytes) -> bool:
        """Writes to the destination, and returns False if its reader has gone."""
        while data:
            try:
                data = data[os.write(self._destination, data) :]
            except BlockingIOError:
                select.select([], [self._destination], [])
            except BrokenPipeError:
                return False
            except OSError as error:  # a full disk loses output, and is no reason to end the job
                self.write_error = error.strerror
                break
        return True
