"""A child process that reports in JSON lines and can be abandoned.

A process stuck in a GPU driver survives SIGKILL, so nothing here waits for one without a limit,
and no child shares our standard streams.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from envdoctor.runtime.cleanup import Temporary

_MARK = b"@envdoctor "  # whatever else the child prints is noise
_LINE_LIMIT = 2**20
_GRACE_SECONDS = 1.0
_DRAINING_SECONDS = 5.0  # on a crowded node our reader may get its turn long after the child has ended


class Child:
    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._running = Temporary(lambda: _start(command, env), _kill)
        self._process = self._running.thing
        self._messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._errors: deque[bytes] = deque(maxlen=400)
        self._error_reader = threading.Thread(target=self._read_errors, args=[self._process.stderr], daemon=True)
        self._error_reader.start()
        self._message_reader = threading.Thread(target=self._read_messages, args=[self._process.stdout], daemon=True)
        self._message_reader.start()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _read_messages(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(_LINE_LIMIT):
                with suppress(ValueError):
                    self._messages.put(json.loads(line.partition(_MARK)[2]))
        self._messages.put(None)

    def _read_errors(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(2000):
                self._errors.append(line)

    def send(self, message: Mapping[str, object]) -> None:
        assert self._process.stdin
        with suppress(OSError):  # it has died, which the next receive() tells
            os.write(self._process.stdin.fileno(), json.dumps(message).encode() + b"\n")

    def receive(self, deadline: float) -> dict[str, Any] | None:
        """The next message, or None once the child has ended. Raises TimeoutError at the monotonic deadline."""
        while self._process.poll() is None:
            with suppress(queue.Empty):
                return self._messages.get(timeout=min(max(deadline - time.monotonic(), 0), 0.25))
            if time.monotonic() >= deadline and self._process.poll() is None:
                raise TimeoutError
        _kill_group(self._process)  # a grandchild may still hold the pipe open
        with suppress(queue.Empty):
            return self._messages.get(block=self._message_reader.is_alive(), timeout=_DRAINING_SECONDS)
        return None

    def last_words(self) -> str:
        """The end of the child's standard error. Call it once the child has ended."""
        self._error_reader.join(_GRACE_SECONDS)
        return b"".join(self._errors.copy()).decode(errors="replace")

    def last_line(self) -> str:
        return self.last_words().strip().rpartition("\n")[2][:200]

    def exit_status(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        return self._process.returncode

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        """Kill the child and all that it started."""
        self._running.remove()


def _start(command: Sequence[str], env: Mapping[str, str] | None) -> "subprocess.Popen[bytes]":
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)


def _kill_group(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _kill(process: "subprocess.Popen[bytes]") -> None:
    _kill_group(process)
    assert process.stdin
    process.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
