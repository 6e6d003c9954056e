"""Runs the job as if envdoctor were not there."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from envdoctor.jobs.shell.evaluate import ASSIGNMENT

_PR_SET_PDEATHSIG = 1


class Ending(NamedTuple):
    status: int  # negative for a signal
    output: bytes = b""  # the start and the end of it
    interrupted: bool = False  # somebody told it to end
    output_lost: str | None = None  # why


def program_and_arguments(words: Sequence[str]) -> list[str]:
    """As a shell would take them. A single word with spaces in it is a whole command line."""
    if len(words) == 1 and " " in words[0] and not shutil.which(words[0]):
        return ["/bin/sh", "-c", words[0]]
    return ["env", *words] if ASSIGNMENT.fullmatch(words[0]) else list(words)


def run_job(command: list[str]) -> Ending:
    """Raises OSError if it cannot be started."""
    if sys.platform == "win32":
        return Ending(subprocess.call(command))
    from envdoctor.run.forwarding import ENDING, Forwarder
    from envdoctor.run.relay import Relay

    try:
        # One relay for both keeps their order where they go to one place.
        relays = [Relay(each) for each in ((1,) if os.path.sameopenfile(1, 2) else (1, 2))]
    except Exception:  # no terminal or descriptor is to be had: the job goes without us
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)

    def resize() -> None:
        for relay in relays:
            relay.resize()

    forwarder = Forwarder()
    with forwarder.listening():
        job = _start(command, relays[0].inlet, relays[-1].inlet)
        for relay in relays:
            relay.start()
        status = forwarder.until_it_ends(job, resize)
    for relay in relays:
        relay.finish()
    interrupted = not {*ENDING, -status}.isdisjoint(forwarder.received) or status == -signal.SIGPIPE
    output = b"\n".join(bytes(relay.transcript) for relay in relays)
    return Ending(status, output, interrupted, relays[0].loss or relays[-1].loss)


def _start(command: list[str], stdout: int, stderr: int) -> "subprocess.Popen[bytes]":
    def start(words: list[str]) -> "subprocess.Popen[bytes]":
        # MPI's launchers hand their tasks open descriptors.
        return subprocess.Popen(words, stdout=stdout, stderr=stderr, close_fds=False, preexec_fn=_dying_with_us())

    try:
        return start(command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return start(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]])  # a script with no #! line


def _dying_with_us() -> Callable[[], object] | None:
    """SIGKILL cannot be passed on, so the kernel is asked to."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return None


def end_like(status: int) -> NoReturn:
    """With the job's exit status, or by the signal that ended it."""
    if status < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would overwrite the job's
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)  # a container's first process cannot kill itself
