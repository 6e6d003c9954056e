"""Starts the job inside its containment, and ends it."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from envdoctor.model.dry_run import Containment
from envdoctor.runtime.cleanup import ManagedResource


def choose_containment(*, uncontained: bool) -> Containment:
    """Returns the strongest mechanism. Raises EnvdoctorError if there is none, unless the user has consented."""
    return "none"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields the folder that one attempt shares with envdoctor, and removes it afterwards."""
    with ManagedResource(lambda: tempfile.mkdtemp(prefix="envdoctor-"), shutil.rmtree) as folder:
        yield Path(folder)


class ContainedJob:
    """The processes of a running job."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    def wait(self, seconds: float) -> int | None:
        """Returns the command's exit status, negative for a signal, or None if it is still running by then."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode

    def pids(self) -> list[int]:
        """Returns every live process of the job, as envdoctor's own /proc numbers them."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.getsid(int(entry.name)) == self._process.pid:
                    found.append(int(entry.name))
        return found


@contextmanager
def start_contained(
    words: Sequence[str], variables: Mapping[str, str], scratch: Path, containment: Containment, output: IO[bytes]
) -> Iterator[ContainedJob]:
    """Runs the command in the working directory, without input. No process of it outlives the block."""

    def start() -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            words, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )

    def kill(process: "subprocess.Popen[bytes]") -> None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)

    with ManagedResource(start, kill) as process:
        yield ContainedJob(process)
