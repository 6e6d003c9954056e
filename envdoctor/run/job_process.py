"""Runs the job as if envdoctor were not there."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

_PR_SET_PDEATHSIG = 1


class JobExit(NamedTuple):
    """How a job ended."""

    status: int  # negative for a signal
    output: bytes = b""  # only its start and its end
    interrupted: bool = False  # a user or a scheduler stopped it, or its reader left
    write_error: str | None = None  # why some of its output was lost


def run_job(command: list[str]) -> JobExit:
    """Runs the job to its end, and passes on its output and signals. Raises OSError if it cannot be started."""
    if sys.platform == "win32":
        return JobExit(subprocess.call(command))
    from envdoctor.run.forwarding import STOP_REQUESTS, SignalForwarder
    from envdoctor.run.relay import Relay

    try:
        # If both streams go to one place, one relay keeps their order.
        descriptors = [1] if os.path.sameopenfile(1, 2) else [1, 2]
        relays = [Relay(descriptor) for descriptor in descriptors]
    except Exception:  # no terminal or descriptor is available, so the job replaces this process
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)

    def resize() -> None:
        for relay in relays:
            relay.resize()

    forwarder = SignalForwarder()
    with forwarder.listening():
        job = _start(command, relays[0].write_end, relays[-1].write_end)
        for relay in relays:
            relay.start()
        status = forwarder.forward_until_exit(job, resize)
    for relay in relays:
        relay.finish()
    asked_to_stop = any(number in STOP_REQUESTS or number == -status for number in forwarder.received)
    interrupted = asked_to_stop or status == -signal.SIGPIPE
    output = b"\n".join(bytes(relay.transcript) for relay in relays)
    return JobExit(status, output, interrupted, relays[0].write_error or relays[-1].write_error)


def _start(command: list[str], stdout: int, stderr: int) -> "subprocess.Popen[bytes]":
    def start(words: list[str]) -> "subprocess.Popen[bytes]":
        # MPI's launchers hand their tasks open descriptors.
        return subprocess.Popen(words, stdout=stdout, stderr=stderr, close_fds=False, preexec_fn=_parent_death_hook())

    try:
        return start(command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return start(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]])  # a script with no #! line


def _parent_death_hook() -> Callable[[], object] | None:
    """Returns a preexec_fn that has Linux kill the job when envdoctor dies, since SIGKILL cannot be forwarded."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return None


def exit_like_job(status: int) -> NoReturn:
    """Exits with the job's status, or by the signal that killed the job."""
    if status < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # envdoctor's core dump would overwrite the job's
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)  # a container's first process cannot kill itself
