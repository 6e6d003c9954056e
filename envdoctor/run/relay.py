"""Passes one of the job's output streams on, and keeps its start and its end."""

import os
import select
import subprocess
import termios
import threading
from collections import deque
from contextlib import suppress

_CHUNK = 2**16
_HEAD, _TAIL = 2**19, 2**22  # bytes
_MOST_LEFT = 2**20  # that a pipe can hold when the job ends
_WINDOW_SIZE_BYTES = 8


class Transcript:
    def __init__(self) -> None:
        self._head = bytearray()
        self._tail: deque[bytearray] = deque([bytearray()], maxlen=_TAIL // _CHUNK)
        self._cut = False

    def add(self, data: bytes) -> None:
        if len(self._head) < _HEAD:
            self._head += data
            return
        if len(self._tail[-1]) >= _CHUNK:
            self._cut = len(self._tail) == self._tail.maxlen
            self._tail.append(bytearray())
        self._tail[-1] += data

    def __bytes__(self) -> bytes:
        return b"".join([self._head, b"\n" * self._cut, *self._tail])


class Relay:
    """The job writes to `inlet`, which is a terminal exactly if the destination is one."""

    def __init__(self, destination: int) -> None:
        self.transcript = Transcript()
        self.loss: str | None = None  # why some output could not be passed on
        self._destination, self._is_terminal = destination, os.isatty(destination)
        self._source, self.inlet = os.openpty() if self._is_terminal else os.pipe()
        self._ended, self._end = os.pipe()
        self._thread = threading.Thread(target=self._pump, daemon=True)
        self._open = True
        if self._is_terminal:
            settings = termios.tcgetattr(self.inlet)
            settings[1] &= ~termios.OPOST  # the real terminal translates line ends
            termios.tcsetattr(self.inlet, termios.TCSANOW, settings)
            self.resize()

    def resize(self) -> None:
        import fcntl

        if self._is_terminal and self._open:
            with suppress(OSError):
                size = fcntl.ioctl(self._destination, termios.TIOCGWINSZ, bytes(_WINDOW_SIZE_BYTES))
                fcntl.ioctl(self._source, termios.TIOCSWINSZ, size)

    def start(self) -> None:
        os.close(self.inlet)
        os.set_blocking(self._source, False)
        self._thread.start()

    def finish(self) -> None:
        """Pass on what the job has left. What it started in the background may go on writing, so cat takes over."""
        os.close(self._end)
        self._thread.join()
        if self._open:
            os.set_blocking(self._source, True)
            with suppress(OSError):
                subprocess.Popen(["cat"], stdin=self._source, stdout=self._destination, stderr=subprocess.DEVNULL)

    def _pump(self) -> None:
        left = _MOST_LEFT
        while left > 0:
            ended = self._ended in select.select([self._source, self._ended], [], [])[0]
            try:
                data = os.read(self._source, _CHUNK)
            except BlockingIOError:
                if ended:
                    return
                continue
            except OSError:  # how a terminal says that its other end is closed
                data = b""
            self.transcript.add(data)
            if not data or not self._passed_on(data):
                self._open = False
                os.close(self._source)  # so that a job whose reader has gone meets SIGPIPE, as it would have
                return
            left -= len(data) * ended

    def _passed_on(self, data: bytes) -> bool:
        while data:
            try:
                data = data[os.write(self._destination, data) :]
            except BlockingIOError:
                select.select([], [self._destination], [])
            except BrokenPipeError:
                return False
            except OSError as error:  # a full disk loses output, and is no reason to end the job
                self.loss = error.strerror
                break
        return True
