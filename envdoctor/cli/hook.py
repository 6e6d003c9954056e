"""Stands between a scheduler and `envdoctor prologue`. It is imported before the check is, so it must stay light."""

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
from envdoctor.prologue.contract import STOP, WRITING_SECONDS, Reply, exit_status_of, reply_for
from envdoctor.prologue.hooks import Hook
from envdoctor.render.plain import printable
from envdoctor.runtime.threads import within

_LAUNCH_SECONDS = 30.0  # what --all-nodes may need beyond its own deadline
_PBS_JOB = re.compile(r"\d+(\[\d*\])?(\.\S+)?")


def serve_hook(words: list[str], run: Callable[[list[str]], None]) -> NoReturn:
    """`words` follow `prologue` on the command line, and `run` is the ordinary way to act on such words."""
    started = time.monotonic()
    end = words.index("--") if "--" in words else len(words)
    options, launch = words[:end], words[end:]
    try:
        hook = hooks.choose_hook(_value("--scheduler", options), "--drain" in options)
    except EnvdoctorError:  # which the command reports
        hook = hooks.recognise()
    everywhere = "--all-nodes" in options and hook.may_launch
    if not hasattr(os, "fork") or {"-h", "--help"} & {*options} or (everywhere and hook is hooks.BY_HAND):
        status = exit_status_of(partial(run, words))
        sys.exit(hook.stop_status if status == STOP else status)
    if hook is hooks.PBS:
        options = _without_pbs_arguments(options)
    seconds = _seconds(options, hook)
    if seconds is None:  # the command refuses it
        seconds = hook.seconds
    elif everywhere:
        seconds += _LAUNCH_SECONDS
    else:  # the check gives up sooner, so that it can still tell what it has learnt
        options = [*options, f"--timeout={seconds - min(seconds / 4, 5)}"]
    strict = (_value("--fail-on", options) or "").lower() == "incomplete"
    _send(hook, reply_for(hook, partial(run, [*options, *launch]), started, seconds, strict=strict))


def _value(flag: str, options: list[str]) -> str | None:
    """Read by hand, since it is needed even when the rest of the command line is wrong."""
    spelt_out = [part for word in options for part in (word.split("=", 1) if word.startswith("--") else [word])]
    values = [value for word, value in pairwise(spelt_out) if word == flag]
    return values[-1] if values else None


def _seconds(options: list[str], hook: Hook) -> float | None:
    given = _value("--timeout", options)
    with suppress(ValueError):
        seconds = hook.seconds if given is None else float(given)
        return seconds if 0 < seconds < math.inf else None
    return None


def _without_pbs_arguments(options: list[str]) -> list[str]:
    """PBS gives its prologue the job's id, user and group, which a wrapper may pass on."""
    for index, word in enumerate(options):
        if _PBS_JOB.fullmatch(word) and options[index - 1 : index] != ["--timeout"]:
            return options[:index]
    return options


def _send(hook: Hook, reply: Reply) -> NoReturn:
    status, stdout, stderr = reply
    if hook is hooks.SLURM_TASK_PROLOG:
        stdout, stderr = _printed_by_slurm(stdout + stderr), ""
    for number, text in ((1, stdout), (2, stderr)):
        if text:
            within(None if hook is hooks.BY_HAND else WRITING_SECONDS, partial(_write, number, text))
    os._exit(status)


def _printed_by_slurm(text: str) -> str:
    """Slurm obeys lines that begin with `export` or `unset`, and after a blank `print` it reads past the line's end."""
    return "".join(f"print {printable(line)}\n" for line in text.split("\n") if line.strip())


def _write(number: int, text: str) -> None:
    with open(number, "wb", closefd=False) as stream:
        stream.write(text.encode(sys.stdout.encoding, "backslashreplace"))
