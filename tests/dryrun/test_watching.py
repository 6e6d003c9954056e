"""A dry run's progress, and the job's output under --show-output."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from msgspec.structs import replace

from envdoctor.dryrun.attempt import AttemptSettings
from envdoctor.dryrun.watching import JobOutput, live_watchers
from tests.support.cli import COMMAND
from tests.support.dry_runs import write

FIRST = AttemptSettings(containment="none", simulate_cuda=False, gpus=0, memory_limit=1, row_seconds=1)


@pytest.mark.parametrize(
    ("output", "lines"),
    [
        ("häß 損失\n\nlast".encode(), ["häß 損失", "", "last"]),
        (b"\x1b[31mred\x1b[0m\x1b[2J \x1b]0;title\x07\n", ["red \\x1b]0;title\\x07"]),
        (b" 1%\r50%\r100%\r\na\tb\r\n", ["100%", "a       b"]),
        (b"\xff\n\xe6\x90", ["\ufffd", "\ufffd"]),
    ],
)
def test_output_becomes_plain_lines_wherever_it_is_split(output, lines):
    job_output = JobOutput((shown := []).append)
    for byte in output:
        job_output.add(bytes([byte]))
    job_output.finish()
    assert shown == lines


def test_an_endless_line_is_not_hoarded():
    JobOutput((shown := []).append).add(b"x" * 100_000)
    assert shown == ["x" * 100_000]


def watch_three_attempts(*, show_output):
    simulated = replace(FIRST, simulate_cuda=True)
    with live_watchers((progress := []).append, show_output=show_output) as watchers:
        for settings in (FIRST, simulated, replace(simulated, undone=frozenset({"batch"}))):
            watchers.attempt(settings)
            watchers.stage("evaluate")
            watchers.output(b"cut off")
    return progress


def test_each_retry_is_marked(capsys):
    watch_three_attempts(show_output=True)
    assert capsys.readouterr().err.splitlines() == [
        *("envdoctor: the dry run starts", "cut off"),
        *("envdoctor: retry 1, with CUDA simulated", "cut off"),
        *("envdoctor: retry 2, with whole batches", "cut off"),
    ]


def test_progress_is_in_words_and_output_is_not_shown_unasked(capsys):
    progress = watch_three_attempts(show_output=False)
    assert progress == ["Dry run: evaluation", "Dry run, retry 1: evaluation", "Dry run, retry 2: evaluation"]
    assert capsys.readouterr().err == ""


def test_output_stays_whole_beside_the_spinner(tmp_path):
    line = "[bold]not markup[/x] " + "long " * 40 + "end"
    write(tmp_path, "job.py", f"import time\nprint({line!r})\ntime.sleep(0.5)")
    reader, terminal = pty.openpty()
    variables = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    command = [*COMMAND, "dry-run", "--show-output", "--", sys.executable, "job.py"]
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=subprocess.DEVNULL, stderr=terminal):
        os.close(terminal)
        screen = b""
        with suppress(OSError):  # the other end has closed
            while chunk := os.read(reader, 4096):
                screen += chunk
    os.close(reader)
    assert f"\x1b[2K{line}\r\n".encode() in screen  # the spinner's line is erased first
    assert b"Dry run: start-up" in screen
