"""Passes signals on to the job, so that it gets each exactly once."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# Schedulers warn of a time limit or pre-emption with whichever the user chose.
ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_WARNING = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
_REAL_TIME = range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1)
_FATAL = (*ENDING, *_WARNING, *_REAL_TIME)
_PASSED_ON = (*_FATAL, signal.SIGCONT, signal.SIGTSTP, signal.SIGURG, signal.SIGWINCH)
_WITNESS_SECONDS = 0.2


def _mortal() -> None:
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
                command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, preexec_fn=_mortal
            )

    def saw(self, number: int) -> bool:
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


class Forwarder:
    def __init__(self) -> None:
        self.received: list[int] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Begin before the job does, so that no signal is lost. One that is ignored stays so for the job."""
        before = {number: signal.getsignal(number) for number in (*_PASSED_ON, signal.SIGCHLD)}
        self._wakes, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        self._listen([number for number in before if before[number] is not signal.SIG_IGN] + [signal.SIGCHLD])
        self._witness = _Witness()
        try:
            yield
        finally:
            self._witness.stop()
            signal.set_wakeup_fd(-1)
            for number, handler in before.items():
                signal.signal(number, handler)

    def _listen(self, numbers: list[int] | list[signal.Signals]) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)  # Python writes its number to the pipe

    def until_it_ends(self, job: "subprocess.Popen[bytes]", on_resize: Callable[[], None]) -> int:
        self._listen(list(_PASSED_ON))  # the job may handle what it inherited as ignored
        witness = self._witness
        while (status := job.poll()) is None:
            number = os.read(self._wakes, 1)[0]
            self.received.append(number)
            if number == signal.SIGWINCH:
                on_resize()
            if number != signal.SIGCHLD and not (number in _FATAL and witness.saw(number) and _in_our_group(job)):
                with suppress(PermissionError):
                    job.send_signal(number)
            if number == signal.SIGTSTP:
                self._stop_with_it()
        os.set_blocking(self._wakes, False)
        with suppress(BlockingIOError):
            self.received += os.read(self._wakes, 2**16)
        return status

    def _stop_with_it(self) -> None:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        self._listen([signal.SIGTSTP])


def _in_our_group(job: "subprocess.Popen[bytes]") -> bool:
    with suppress(OSError):
        return os.getpgid(job.pid) == os.getpgrp()
    return True
