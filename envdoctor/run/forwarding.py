"""Passes signals on to the job, so that it gets each exactly once."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from envdoctor.runtime.signals import ENDING_SIGNALS, INTERRUPTS

# The other ending signals may only be a scheduler's warning of a time limit or of pre-emption.
STOP_REQUESTS = (*INTERRUPTS, signal.SIGQUIT)
_REAL_TIME = range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1)
_FATAL = (*ENDING_SIGNALS, *_REAL_TIME)
_FORWARDED = (*_FATAL, signal.SIGCONT, signal.SIGTSTP, signal.SIGURG, signal.SIGWINCH)
_WITNESS_SECONDS = 0.2


def _restore_default_handlers() -> None:
    for number in _FATAL:
        signal.signal(number, signal.SIG_DFL)


class _Witness:
    """An idle process beside the job. A signal that kills it too was sent to all, and the job has it already.

    A terminal signals the whole process group and Slurm every process of a step, while `kill` and `scancel --batch`
    signal one process, and the receiver cannot tell which it was.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def _start(self) -> None:
        nowhere = subprocess.DEVNULL
        with suppress(OSError):
            command = ["/bin/sh", "-c", "ulimit -c 0; read nothing"]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, preexec_fn=_restore_default_handlers
            )

    def was_killed_by(self, number: int) -> bool:
        """Tells whether this signal reached the witness too. A witness that has died is replaced."""
        if process := self._process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_WITNESS_SECONDS)
                self.stop()
                self._start()
        return bool(process and process.returncode == -number)

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None


class SignalForwarder:
    """Takes over this process's signals while the job runs, and records them in `received`."""

    def __init__(self) -> None:
        self.received: list[int] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Catches signals within the block. Start the job inside it, so that none is lost.

        A signal that is ignored stays ignored, so that the job inherits that.
        """
        previous = {number: signal.getsignal(number) for number in (*_FORWARDED, signal.SIGCHLD)}
        self._wakeups, write_end = os.pipe()
        os.set_blocking(write_end, False)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        self._listen([number for number in previous if previous[number] is not signal.SIG_IGN] + [signal.SIGCHLD])
        self._witness = _Witness()
        try:
            yield
        finally:
            self._witness.stop()
            signal.set_wakeup_fd(-1)
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _listen(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)  # Python writes its number to the pipe

    def forward_until_exit(self, job: "subprocess.Popen[bytes]", on_resize: Callable[[], None]) -> int:
        """Forwards each signal that the job did not get itself, until the job exits. Returns its status."""
        self._listen(_FORWARDED)  # the job may handle what it inherited as ignored
        while (status := job.poll()) is None:
            number = os.read(self._wakeups, 1)[0]
            self.received.append(number)
            if number == signal.SIGWINCH:
                on_resize()
            if number != signal.SIGCHLD and not self._reached_job(number, job):
                with suppress(PermissionError):
                    job.send_signal(number)
            if number == signal.SIGTSTP:
                self._suspend()
        os.set_blocking(self._wakeups, False)
        with suppress(BlockingIOError):
            self.received += os.read(self._wakeups, 2**16)
        return status

    def _reached_job(self, number: int, job: "subprocess.Popen[bytes]") -> bool:
        return number in _FATAL and self._witness.was_killed_by(number) and _shares_process_group(job)

    def _suspend(self) -> None:
        """Stops this process along with the job, as Ctrl-Z would."""
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        self._listen([signal.SIGTSTP])


def _shares_process_group(job: "subprocess.Popen[bytes]") -> bool:
    with suppress(OSError):
        return os.getpgid(job.pid) == os.getpgrp()
    return True
