"""Decides how many ranks a launcher starts, and tells them how many the real job has."""

from __future__ import annotations

import os
import signal
from pathlib import Path
from typing import NamedTuple

from .. import events
from .settings import MAX_RANKS

LOOPBACK = "127.0.0.1"
REAL_NODES = "ENVDOCTOR_DRY_RUN_NODES"  # set where a launcher is told of one node, and the real job has more

_RANKS = "ENVDOCTOR_DRY_RUN_RANKS"  # such as 2/16; set only where the two differ
_LOCAL_RANKS = "ENVDOCTOR_DRY_RUN_LOCAL_RANKS"  # each gets a simulated GPU
_SPARE = "ENVDOCTOR_DRY_RUN_SPARE"  # see envdoctor/dryrun/launch/stand_ins/tasks.py


class World(NamedTuple):
    """The number of ranks in the dry run, and in the real job."""

    size: int
    real_size: int


def smaller_world() -> World | None:
    """Returns the sizes, if this process belongs to a dry run with fewer ranks than the real job."""
    size, _, real_size = os.environ.get(_RANKS, "").partition("/")
    return World(int(size), int(real_size)) if real_size else None


def real_nodes(stated: int) -> int:
    return max(stated, int(os.environ.get(REAL_NODES, "1")))


def plan_ranks(per_node: int, nodes: int, most: int = MAX_RANKS) -> int:
    """Returns the number of ranks to start, and reports it if the real job differs."""
    real_size = per_node * nodes
    size = min(real_size, most)
    if size < real_size or nodes > 1:
        real = f"{real_size} on {nodes} nodes" if nodes > 1 else str(real_size)
        events.change(
            "ranks", f"{size} {'rank runs' if size == 1 else 'ranks run'} on this machine, in place of {real}"
        )
    os.environ[_LOCAL_RANKS] = str(size)
    if size < real_size:
        os.environ[_RANKS] = f"{size}/{real_size}"
    else:
        os.environ.pop(_RANKS, None)
    return size


def wait_if_spare() -> None:
    """Of the tasks that srun starts, only the first may launch ranks. Another waits here until srun ends it."""
    if _SPARE in os.environ:
        Path(os.environ[_SPARE]).touch()
        while True:
            signal.pause()


def free_port() -> int:
    import socket

    with socket.socket() as listener:
        listener.bind((LOOPBACK, 0))
        return int(listener.getsockname()[1])
