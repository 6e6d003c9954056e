"""Starts and supervises child processes.

A process that is stuck in a GPU driver survives SIGKILL, so nothing here waits for one without a timeout. For the same
reason `Child` and `run_command` share none of envdoctor's standard streams with theirs.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from typing import IO, Any

from envdoctor.runtime.cleanup import ManagedResource
from envdoctor.runtime.threads import call_in_thread

Process = subprocess.Popen[bytes]

_MESSAGE_PREFIX = b"@envdoctor "  # whatever else the child prints is noise
_MAX_MESSAGE_BYTES = 2**20
_STDERR_LINES = 400
_STDERR_LINE_BYTES = 2000
_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.25
_DRAIN_SECONDS = 5.0  # on a crowded node, the reading thread may get its turn long after the child has exited


def run_command(
    command: Sequence[str], seconds: float, *, env: Mapping[str, str] | None = None, cwd: str | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Runs a short command without input, and returns its status and output. Nothing that it started is left running.

    Raises OSError if it cannot be started, and its subclass TimeoutError if it takes longer than `seconds`.
    """
    with ManagedResource(lambda: _start(command, subprocess.DEVNULL, env, cwd), _kill) as process:
        try:
            stdout, stderr = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"{command[0]} did not finish within {seconds:g} s") from None
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


@contextmanager
def background_process(
    command: Sequence[str], *, env: Mapping[str, str], inherit_stdin: bool, grace: float
) -> Iterator[Process]:
    """Runs a command beside the block, with its output on standard error. Raises OSError if it cannot be started.

    When the block ends, the command has `grace` seconds to exit, and as many again between SIGTERM and SIGKILL.
    """

    def start() -> Process:
        stdin = None if inherit_stdin else subprocess.DEVNULL
        return subprocess.Popen(command, env=env, stdin=stdin, stdout=sys.stderr)

    def stop(process: Process) -> None:
        for send_signal in (process.terminate, process.kill):
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace)
            send_signal()

    with ManagedResource(start, stop) as process:
        yield process


class Child:
    """A child process that exchanges messages with envdoctor as JSON lines, and that can be abandoned."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._resource = ManagedResource(lambda: _start(command, subprocess.PIPE, env), _kill)
        self._process = self._resource.value
        self._messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._stderr_lines: deque[bytes] = deque(maxlen=_STDERR_LINES)
        stdout, stderr = self._process.stdout, self._process.stderr
        assert stdout and stderr
        self._stderr_reader = call_in_thread(lambda: self._read_stderr(stderr))
        self._message_reader = call_in_thread(lambda: self._read_messages(stdout))

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def send(self, message: Mapping[str, object]) -> None:
        assert self._process.stdin
        with suppress(OSError):  # the child has died, which the next receive() reports
            os.write(self._process.stdin.fileno(), json.dumps(message).encode() + b"\n")

    def receive(self, deadline: float) -> dict[str, Any] | None:
        """Returns the next message, or None if the child has exited. Raises TimeoutError at the monotonic deadline."""
        while self._process.poll() is None:
            with suppress(queue.Empty):
                return self._messages.get(timeout=min(max(deadline - time.monotonic(), 0), _POLL_SECONDS))
            if time.monotonic() >= deadline and self._process.poll() is None:
                raise TimeoutError
        _kill_group(self._process)  # a grandchild may still hold the pipe open
        with suppress(queue.Empty):
            return self._messages.get(block=not self._message_reader.done(), timeout=_DRAIN_SECONDS)
        return None

    def stderr_tail(self) -> str:
        """Returns the tail of the child's standard error. Call it once the child has exited."""
        wait([self._stderr_reader], _GRACE_SECONDS)
        return b"".join(self._stderr_lines.copy()).decode(errors="replace")

    def last_stderr_line(self) -> str:
        """Returns the start of the last line of the child's standard error."""
        return self.stderr_tail().strip().rpartition("\n")[2][:200]

    def exit_status(self) -> int | None:
        """Returns the child's exit status, or None if it has not exited within a moment."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        return self._process.returncode

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        """Kills the child and all that it started."""
        self._resource.remove()

    def _read_messages(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(_MAX_MESSAGE_BYTES):
                with suppress(ValueError):
                    self._messages.put(json.loads(line.partition(_MESSAGE_PREFIX)[2]))
        self._messages.put(None)

    def _read_stderr(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(_STDERR_LINE_BYTES):
                self._stderr_lines.append(line)


def _start(command: Sequence[str], stdin: int, env: Mapping[str, str] | None, cwd: str | None = None) -> Process:
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=env, cwd=cwd, stdin=stdin, stdout=pipe, stderr=pipe, start_new_session=True)


def _kill_group(process: Process) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _kill(process: Process) -> None:
    _kill_group(process)
    if process.stdin:
        process.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
