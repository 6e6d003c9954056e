"""Stands between a scheduler and `envdoctor prologue`: whatever becomes of the check, the answer keeps the contract.

It is imported before the check is, so it must stay light.
"""

import math
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NoReturn

from envdoctor.cluster import hooks
from envdoctor.cluster.guard import Outcome, guarded
from envdoctor.cluster.hooks import Hook
from envdoctor.collect.patience import within
from envdoctor.model.errors import EnvdoctorError
from envdoctor.render.plain import printable

# How the check says that it found a reason to stop. Not 1, which too much else exits with.
STOP = 10
_CANNOT = 2
_WRITING_SECONDS = 1.0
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
        _unguarded(hook, partial(run, words))
    if hook is hooks.PBS:
        options = _without_pbs_arguments(options)
    seconds = _seconds(options, hook)
    if seconds is None:  # the command refuses it
        seconds = hook.seconds
    elif everywhere:
        seconds += _LAUNCH_SECONDS
    else:  # the check gives up sooner, so that it can still tell what it has learnt
        options = [*options, f"--timeout={seconds - min(seconds / 4, 5)}"]
    grace = min(seconds / 10, 1.0)
    try:
        outcome = guarded(partial(run, [*options, *launch]), started + seconds - grace, grace)
    except Exception as error:  # no process or file descriptor is to be had
        outcome = Outcome(_CANNOT, None, "", f"envdoctor: {error}\n")
    _answer(hook, outcome, seconds, strict=(_value("--fail-on", options) or "").lower() == "incomplete")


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


def _unguarded(hook: Hook, work: Callable[[], None]) -> NoReturn:
    try:
        work()
    except SystemExit as leaving:
        sys.exit(hook.stop_status if leaving.code == STOP else leaving.code)
    sys.exit(0)


def _answer(hook: Hook, outcome: Outcome, seconds: float, *, strict: bool) -> NoReturn:
    stdout, stderr = outcome.stdout, outcome.stderr
    if outcome.status in (0, STOP):
        status = hook.stop_status if outcome.status else 0
    elif hook is hooks.BY_HAND:
        status = 128 + outcome.interruption if outcome.interruption else _CANNOT
        stderr += f"envdoctor: {_trouble(outcome, seconds)}\n" * (status == _CANNOT != outcome.status)
    else:
        # To be unable to check is never a fault of the node, and stops a job only if its owner asked for that.
        status = hook.stop_status if strict and not hook.node_only and not outcome.interruption else 0
        consequence = "the job is stopped, for --fail-on incomplete" if status else "the job goes on"
        stderr += f"envdoctor: not checked: {_trouble(outcome, seconds)}; {consequence}.\n"
        if status and hook is hooks.KUBERNETES:
            within(_WRITING_SECONDS, partial(hooks.leave_termination_message, stderr))
    if hook is hooks.SLURM_TASK_PROLOG:
        stdout, stderr = _printed_by_slurm(stdout + stderr), ""
    for number, text in ((1, stdout), (2, stderr)):
        if text:  # a job's output file may be on a file system that hangs
            within(_WRITING_SECONDS if hook is not hooks.BY_HAND else None, partial(_write, number, text))
    os._exit(status)


def _trouble(outcome: Outcome, seconds: float) -> str:
    if outcome.interruption:
        return f"interrupted by {signal.Signals(outcome.interruption).name}"
    if outcome.status is None:
        return f"no answer within {seconds:g} s"
    if outcome.status < 0:
        return f"envdoctor itself was killed by signal {-outcome.status}"
    return "envdoctor could not do its job"


def _printed_by_slurm(text: str) -> str:
    """Slurm obeys lines that begin with `export` or `unset`, and after a blank `print` it reads past the line's end."""
    return "".join(f"print {printable(line)}\n" for line in text.split("\n") if line.strip())


def _write(number: int, text: str) -> None:
    with open(number, "wb", closefd=False) as stream:
        stream.write(text.encode(errors="backslashreplace"))
