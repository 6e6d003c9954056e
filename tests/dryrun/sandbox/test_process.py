"""Choosing the containment, and leaving no process or file behind however the dry run ends."""

import os
import signal
import subprocess

import pytest

from tests.support.cli import COMMAND, processes_with, refusal, report, wait_until
from tests.support.containment import attempt, on_kernel

# It ignores SIGTERM, leaves its session and loses its parent.
DAEMON = """(setsid sh -c 'trap "" TERM; exec env PLANTED="$0" sleep 600' "$1" &); echo new > out"""


def test_without_any_mechanism_nothing_starts(tmp_path, venv):
    words = ["dry-run", "--python", venv.python, "--no-probes", "--", "touch", "started"]
    said = refusal(*words, cwd=tmp_path, under=on_kernel("nothing"))
    assert "--uncontained" in said
    assert not (tmp_path / "started").exists()


def test_with_consent_it_starts_and_says_so(tmp_path, venv):
    words = ["dry-run", "--python", venv.python, "--no-probes", "--uncontained"]
    answer = report(*words, launch=["true"], cwd=tmp_path, under=on_kernel("nothing"))
    assert answer["dry_run"]["containment"] == "none"
    assert "was not contained" in str(answer)


@pytest.mark.parametrize(
    ("kernel", "number"),
    [
        ("overlay", signal.SIGINT),
        ("overlay", signal.SIGKILL),
        ("landlock", signal.SIGTERM),
        ("landlock", signal.SIGKILL),
        ("nothing", signal.SIGKILL),
    ],
)
def test_a_signal_to_envdoctor_leaves_nothing(tmp_path, venv, kernel, number):
    for name in ("job", "tmp"):
        (tmp_path / name).mkdir()
    job = ["sh", "-c", f"{DAEMON}; sleep 600", "sh", str(tmp_path)]
    words = [
        *on_kernel(kernel),
        *COMMAND,
        "dry-run",
        "--python",
        venv.python,
        "--no-probes",
        "--uncontained",
        "--",
        *job,
    ]
    variables = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen(words, cwd=tmp_path / "job", env=variables, stderr=subprocess.DEVNULL) as envdoctor:
        wait_until(lambda: processes_with(f"PLANTED={tmp_path}") or envdoctor.poll() is not None)
        assert envdoctor.poll() is None
        envdoctor.send_signal(number)
    wait_until(lambda: not processes_with(tmp_path), 30)
    assert [*(tmp_path / "job").iterdir(), *(tmp_path / "tmp").iterdir()] == []


@pytest.mark.parametrize("kernel", ["overlay", "landlock"])
def test_a_job_signals_its_own_processes_only_and_leaves_none(tmp_path, kernel):
    with subprocess.Popen(["sleep", "600"]) as other:
        line = f"{DAEMON}; kill {other.pid}; sleep 600 & kill $!; wait $!; echo RESULT $?; kill -SEGV $$"
        made = attempt(tmp_path, kernel, "sh", "-c", line, "sh", tmp_path)
        survived = other.poll() is None
        other.kill()
    assert survived
    assert made["result"] == 128 + signal.SIGTERM
    assert made["status"] == -signal.SIGSEGV
    assert processes_with(f"PLANTED={tmp_path}") == []
