"""One attempt of a dry run, without the check around it, for the tests of how a job is launched."""

import functools
import json
import os
import re
import sys
import time
from unittest import mock

import pytest

from envdoctor.dryrun.attempt import AttemptSettings, Watchers, run_attempt
from envdoctor.dryrun.sandbox.process import choose_containment
from tests.support.dry_runs import path_with, write

MOCKED = (
    "sbatch", "srun", "salloc", "scontrol", "scancel", "qsub", "bsub", "ssh", "pdsh", "mpirun", "docker", "conda", "uv",
    "sudo", "kubectl",
)  # fmt: skip
# `python say.py LABEL NAME...` prints whether it has the hook, and the values of those variables.
SAY = """\
import os, sys
label, *names = sys.argv[1:]
values = [os.environ.get(name, "-") for name in names] or ["envdoctor_probes" in sys.modules]
os.write(1, f"\\n@{label} {' '.join(map(str, values))}\\n".encode())
"""


@functools.cache
def _containment():
    return choose_containment(uncontained=True)


def attempt(folder, *words, gpus=0, simulate_cuda=False, python=sys.executable, **variables):
    """Runs the command. A mock that prints "@real NAME" hides each program that could reach beyond this machine."""
    for name in MOCKED:
        write(folder, f"mocks/{name}", f'#!/bin/sh\necho "@real {name} $*"\n').chmod(0o755)
    write(folder, "say.py", SAY)
    variables = {"PATH": f"{folder}/mocks{os.pathsep}{path_with(python)}", "OMP_NUM_THREADS": "1", **variables}
    settings = AttemptSettings(
        containment=_containment(),
        simulate_cuda=simulate_cuda,
        gpus=gpus,
        memory_limit=2**33,
        row_seconds=5,
    )
    watchers = Watchers(stage=lambda _: None, output=lambda _: None)
    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ, variables):
        patch.chdir(folder)
        return run_attempt(words, str(python), settings, time.monotonic() + 400, watchers)


def said(done, label):
    """What the job printed after "@LABEL", sorted, since its processes run side by side."""
    return sorted(re.findall(rf"(?m)^@{re.escape(label)} (.*?) *$", done.output.decode()))


def changed(done, kind):
    return [change.detail for change in done.record.changes if change.kind == kind]


def write_notebook(folder, name, *cells):
    """A cell is its code, or its code and one tag. A cell of text comes first."""
    tagged = [cell if isinstance(cell, tuple) else (cell, "") for cell in cells]
    code = [{"cell_type": "code", "source": source, "metadata": {"tags": [tag]}} for source, tag in tagged]
    return write(folder, name, json.dumps({"cells": [{"cell_type": "markdown", "source": "# Title"}, *code]}))
