"""The supervisor, which stays outside the containment. It ends the job when envdoctor says so, or dies."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..process_tree import descendants
from . import libc
from .keeper import start_keeper
from .plan import Plan, send

_GRACE_SECONDS = 0.5
_KILL_SECONDS = 3.0  # a process that is stuck in a GPU driver survives SIGKILL
_POLL_SECONDS = 0.01


def supervise() -> None:
    plan = Plan(**json.loads(sys.stdin.buffer.readline()))
    # Whoever signals envdoctor by name also hits this process, which must live to clean up.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    libc.adopt_orphans()
    own = start_keeper(plan)  # they come first among the descendants

    def job_pids() -> list[int]:
        return descendants(os.getpid())[own:]

    while (request := sys.stdin.buffer.readline()) == b"pids\n":
        send(pids=job_pids())
    if plan.containment != "overlay":  # this lets multiprocessing's resource tracker clean /dev/shm
        _signal_until_gone(signal.SIGTERM, _GRACE_SECONDS, spared=own)
    _signal_until_gone(signal.SIGKILL, _KILL_SECONDS)
    _remove(Path(plan.scratch, "writes") if request else Path(plan.scratch))


def _signal_until_gone(number: int, seconds: float, spared: int = 0) -> None:
    deadline = time.monotonic() + seconds
    while (pids := descendants(os.getpid())[spared:]) and time.monotonic() < deadline:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, number)
        time.sleep(_POLL_SECONDS)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _remove(top: Path) -> None:
    """Removes a tree, even if some of its folders are not writable."""
    for folder, names, _ in os.walk(top):
        for path in (Path(folder, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(top, ignore_errors=True)
