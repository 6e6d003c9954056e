"""The keeper, which is the job's parent. It sets the containment up, starts the job and reports how it exits."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from . import libc, namespaces
from .overlay import Overlay
from .plan import Plan, send

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # a shell's statuses


def start_keeper(plan: Plan) -> int:
    """Starts the keeper, and returns the number of processes that this took."""
    Path(plan.scratch, "writes").mkdir()
    if plan.containment == "overlay":
        namespaces.start_inside(lambda real_root: _keep_in_overlay(plan, real_root))
        return 2
    namespaces.fork(lambda: _keep(plan))
    return 1


def _keep_in_overlay(plan: Plan, real_root: int) -> None:
    Overlay(Path(plan.scratch), real_root).enter()
    _keep(plan)


def _keep(plan: Plan) -> None:
    libc.adopt_orphans()
    if not plan.words:
        send(status=0)
        return
    try:
        job = subprocess.Popen(
            plan.words, env=plan.variables, stdin=subprocess.DEVNULL, stdout=2, start_new_session=True
        )
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        os.write(2, os.fsencode(f"{plan.words[0]}: {'command not found' if is_missing else error.strerror}\n"))
        send(status=_NOT_FOUND if is_missing else _NOT_EXECUTABLE)
        return
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == job.pid:
                send(status=-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
