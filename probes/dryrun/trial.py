"""Moves the job into the environment in which `envdoctor fix` tries a plan.

A job names its interpreter in many ways: by PATH, by a path, by a launcher's `#!` line, or by activating it. So each
process of the environment that is to be fixed starts again, with the same arguments, in the trial's interpreter.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from .settings import TRIAL


def restart_in_trial() -> None:
    """Does not return if this process runs in the environment that the trial stands in for."""
    if not TRIAL or not sys.executable:
        return
    python = TRIAL["python"]
    # Several releases of Python may share a prefix such as /usr.
    pairs = ((sys.prefix, TRIAL["replaced_prefix"]), (sys.executable, python))
    if all(os.path.realpath(ours) == os.path.realpath(theirs) for ours, theirs in pairs):
        os.execv(python, [python, *_own_command()[1:]])


def _own_command() -> list[str]:
    if sys.version_info >= (3, 10):
        return sys.orig_argv
    return [os.fsdecode(word) for word in Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1]]
