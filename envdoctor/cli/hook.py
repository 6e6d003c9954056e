"""The guard between a scheduler and `envdoctor prologue`.

A scheduler must get its answer even if the command line is wrong or Typer cannot be loaded. So this module reads the
few options that it needs by hand, and imports nothing heavy.
"""

import math
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NoReturn

from envdoctor.model.errors import EnvdoctorError
from envdoctor.prologue import hooks
from envdoctor.prologue.contract import STOP, WRITE_TIMEOUT_SECONDS, Reply, catch_exit, supervise
from envdoctor.prologue.hooks import Hook
from envdoctor.runtime.plain import printable
from envdoctor.runtime.threads import call_with_timeout

_LAUNCH_SECONDS = 30.0  # what --all-nodes may need beyond its own deadline
_PBS_JOB_ID = re.compile(r"\d+(\[\d*\])?(\.\S+)?")


def guard_hook(words: list[str], run: Callable[[list[str]], None]) -> NoReturn:
    """Runs the command under the contract of the hook that started it, and exits.

    `words` follow `prologue` on the command line, and `run` runs the command with such words.
    """
    started = time.monotonic()
    separator = words.index("--") if "--" in words else len(words)
    options, launch = words[:separator], words[separator:]
    try:
        hook = hooks.choose_hook(_option_value("--scheduler", options), drain="--drain" in options)
    except EnvdoctorError:  # the command will report it
        hook = hooks.detect_hook()
    all_nodes = "--all-nodes" in options and hook.may_launch
    asks_for_help = "-h" in options or "--help" in options
    if not hasattr(os, "fork") or asks_for_help or (all_nodes and hook is hooks.NO_HOOK):
        status = catch_exit(partial(run, words))
        sys.exit(hook.stop_status if status == STOP else status)
    if hook is hooks.PBS:
        options = _without_pbs_arguments(options)
    seconds = _timeout(options, hook)
    if seconds is None:  # the command will refuse it
        seconds = hook.default_timeout
    elif all_nodes:
        seconds += _LAUNCH_SECONDS
    else:  # the check gives up sooner, so that it can still report what it has found
        options = [*options, f"--timeout={seconds - min(seconds / 4, 5)}"]
    strict = (_option_value("--fail-on", options) or "").lower() == "incomplete"
    _exit_with_reply(hook, supervise(hook, partial(run, [*options, *launch]), started, seconds, strict=strict))


def _option_value(flag: str, options: list[str]) -> str | None:
    """Returns the last value that is given as `FLAG VALUE` or `FLAG=VALUE`."""
    words: list[str] = []
    for word in options:
        words += word.split("=", 1) if word.startswith("--") else [word]
    values = [value for word, value in pairwise(words) if word == flag]
    return values[-1] if values else None


def _timeout(options: list[str], hook: Hook) -> float | None:
    """Returns --timeout or the hook's default, and None if the option is invalid."""
    given = _option_value("--timeout", options)
    with suppress(ValueError):
        seconds = hook.default_timeout if given is None else float(given)
        return seconds if 0 < seconds < math.inf else None
    return None


def _without_pbs_arguments(options: list[str]) -> list[str]:
    """Drops the job's id, user and group, which PBS gives its prologue and a wrapper may pass on."""
    for index, word in enumerate(options):
        if _PBS_JOB_ID.fullmatch(word) and options[index - 1 : index] != ["--timeout"]:
            return options[:index]
    return options


def _exit_with_reply(hook: Hook, reply: Reply) -> NoReturn:
    status, stdout, stderr = reply
    if hook is hooks.SLURM_TASK_PROLOG:
        stdout, stderr = _as_print_lines(stdout + stderr), ""
    timeout = None if hook is hooks.NO_HOOK else WRITE_TIMEOUT_SECONDS
    for descriptor, text in ((1, stdout), (2, stderr)):
        if text:
            call_with_timeout(timeout, partial(_write, descriptor, text))
    os._exit(status)


def _as_print_lines(text: str) -> str:
    """Formats text for a TaskProlog, whose `print` lines Slurm copies to the task's output.

    Slurm obeys lines that begin with `export` or `unset`, and after a blank `print` it reads past the line's end.
    """
    return "".join(f"print {printable(line)}\n" for line in text.split("\n") if line.strip())


def _write(descriptor: int, text: str) -> None:
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(text.encode(sys.stdout.encoding, "backslashreplace"))
