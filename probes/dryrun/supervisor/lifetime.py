"""The supervisor, which stays outside the containment. It ends the job when envdoctor says so, or dies."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from ..process_tree import ProcessTree
from . import gateway, libc
from .keeper import start_keeper
from .plan import Plan, send
from .side_effects import report_side_effects

_KILL_SECONDS = 3.0  # a process that is stuck in a GPU driver survives SIGKILL
_POLL_SECONDS = 0.01


def supervise() -> None:
    plan = Plan(**json.loads(sys.stdin.buffer.readline()))
    # Whoever signals envdoctor by name also hits this process, which must live to clean up.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    libc.adopt_orphans()
    server, processes = gateway.listen(Path(plan.scratch)), ProcessTree(os.getpid())
    own = start_keeper(plan)  # they come first among the descendants
    threading.Thread(target=gateway.serve, args=[server], daemon=True).start()
    while (request := sys.stdin.buffer.readline()) == b"pids\n":
        send(pids=processes.pids()[own:])
    _kill_all(processes)
    with suppress(OSError):
        report_side_effects(plan)
    _remove(Path(plan.scratch, "writes") if request else Path(plan.scratch))  # envdoctor still reads the rest


def _kill_all(processes: ProcessTree) -> None:
    """Returns once each has been waited for, which adds its use of resources to envdoctor's."""
    deadline = time.monotonic() + _KILL_SECONDS
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            for pid in processes.pids():
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(_POLL_SECONDS)


def _remove(top: Path) -> None:
    """Removes a tree, even if some of its folders are not writable."""
    for folder, names, _ in os.walk(top):
        for path in (Path(folder, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(top, ignore_errors=True)
