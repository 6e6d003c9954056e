"""Starts the job inside its containment, and ends it. probes/dryrun/supervisor/ does the work."""

import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from envdoctor.model.dry_run import Containment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.cleanup import ManagedResource
from envdoctor.runtime.process import Process
from envdoctor.runtime.shipped import shipped_folder
from envdoctor.runtime.threads import call_in_thread

_TRIAL_SECONDS = 30.0
_ANSWER_SECONDS = 5.0
_STOP_SECONDS = 20.0
_UNCONTAINED = {"event": "gap", "text": "The dry run was not contained, so the job may have changed files"}


class ContainmentError(EnvdoctorError):
    """The containment could not be set up, or its supervisor died."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The dry run's containment failed ({reason})")
        self.reason = reason


def choose_containment(*, uncontained: bool) -> Containment:
    """Returns the strongest mechanism. Raises EnvdoctorError if there is none, unless the user has consented."""
    if sys.platform != "linux":
        raise EnvdoctorError("A dry run needs Linux. `envdoctor check` runs here, and starts nothing")
    if not (without_overlay := _why_unavailable("overlay")):
        return "overlay"
    if not (without_landlock := _why_unavailable("landlock")):
        return "landlock"
    if not uncontained:
        raise EnvdoctorError(
            "The dry run was not started, because nothing here can keep the job from changing your files: "
            f"neither an overlay in a user namespace ({without_overlay}) nor Landlock ({without_landlock}). "
            "With --uncontained it starts anyway. Python's writes are then redirected, but native code and other "
            "programs may change files and reach the network"
        )
    return "none"


def _why_unavailable(containment: Containment) -> str | None:
    """Sets the mechanism up without a job, since only that shows what the kernel and its policies allow."""
    with scratch_folder() as scratch, (scratch / "output.log").open("wb") as output:
        try:
            with start_contained([], {}, scratch, containment, output) as trial:
                return "it took too long to set up" if trial.wait(_TRIAL_SECONDS) is None else None
        except ContainmentError as error:
            return error.reason


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields the folder that one attempt shares with envdoctor, and removes it afterwards."""

    def remove(folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    with ManagedResource(lambda: tempfile.mkdtemp(prefix="envdoctor-"), remove) as folder:
        yield Path(folder).resolve()


class ContainedJob:
    """The processes of a running job."""

    def __init__(self, supervisor: Process) -> None:
        self._supervisor = supervisor
        self._endings: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._pids: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
        self._ending: dict[str, Any] = {}
        self._events: list[dict[str, Any]] = []
        self._reader = call_in_thread(self._read_messages)

    def wait(self, seconds: float) -> int | None:
        """Returns the command's exit status, negative for a signal, or None if it is still running by then."""
        with suppress(queue.Empty):
            self._ending = self._ending or self._endings.get(timeout=seconds)
        if "error" in self._ending:
            raise ContainmentError(self._ending["error"])
        return self._ending.get("status")

    def pids(self) -> list[int]:
        """Returns every live process of the job, as envdoctor's own /proc numbers them."""
        _tell(self._supervisor, "pids")
        try:
            return self._pids.get(timeout=_ANSWER_SECONDS)
        except queue.Empty:
            return []

    def reported_events(self) -> list[dict[str, Any]]:
        """Returns the events of the containment, in the form of the hook's. Call it once the job has been stopped."""
        wait([self._reader], _ANSWER_SECONDS)
        return self._events

    def _read_messages(self) -> None:
        assert self._supervisor.stdout
        with self._supervisor.stdout as lines:
            for message in map(json.loads, lines):
                if "pids" in message:
                    self._pids.put(message["pids"])
                elif "event" in message:
                    self._events.append(message)
                else:
                    self._endings.put(message)
        self._endings.put({"error": "its supervisor was killed"})


@contextmanager
def start_contained(
    words: Sequence[str], variables: Mapping[str, str], scratch: Path, containment: Containment, output: IO[bytes]
) -> Iterator[ContainedJob]:
    """Runs the command in the working directory, without input. No process of it outlives the block."""
    script = shipped_folder("probes") / "dryrun" / "supervisor" / "start.py"
    plan = {"words": list(words), "variables": dict(variables), "scratch": str(scratch), "containment": containment}

    def start() -> Process:
        command, pipe = [sys.executable, "-I", "-S", os.fspath(script)], subprocess.PIPE
        supervisor = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=output, start_new_session=True)
        _tell(supervisor, json.dumps(plan))
        return supervisor

    with ManagedResource(start, _stop) as supervisor:
        yield (job := ContainedJob(supervisor))
    events = [*job.reported_events(), *([_UNCONTAINED] if containment == "none" else [])]
    with suppress(OSError), (scratch / "events.jsonl").open("a") as file:
        file.writelines(f"\n{json.dumps(event)}\n" for event in events)  # a full disk may have cut the last line short


def without_shadow(text: bytes, scratch: Path) -> bytes:
    """Turns each path of the shadow tree in the job's words into the real one."""
    return text.replace(os.fsencode(scratch / "writes" / "shadow"), b"")


def _tell(supervisor: Process, line: str) -> None:
    assert supervisor.stdin
    with suppress(OSError, ValueError):  # it has died, or has been stopped
        supervisor.stdin.write(line.encode() + b"\n")
        supervisor.stdin.flush()


def _stop(supervisor: Process) -> None:
    assert supervisor.stdin
    _tell(supervisor, "stop")
    with suppress(OSError):
        supervisor.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        supervisor.wait(_STOP_SECONDS)
