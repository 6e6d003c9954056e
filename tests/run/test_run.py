"""envdoctor run: real jobs, real signals and a real terminal."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from envdoctor.run.relay import Transcript
from tests.support.cli import COMMAND, processes_with, run, wait_until

PRINTS_SIGNALS = """\
import os, signal, sys
numbers = set(map(int, sys.argv[1:]))
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("up", flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGTERM:
    print(int(number), flush=True)
sys.exit(7)
"""
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
SITE_RULE = """\
schema = 1
title = "The tape robot is asleep"
severity = "error"
basis = "reported"
explanation = "For a test."
sources = ["https://example.org/tapes"]
needs_symptom = true
[[symptom]]
message = "the tape robot is asleep"
[[fix]]
summary = "Wake it"
[[example]]
fires = true
error = "RuntimeError: the tape robot is asleep"
[[example]]
fires = false
error = "RuntimeError: the tape robot is awake"
"""


@pytest.fixture
def healthy(tmp_path):
    (tmp_path / "freeze.txt").write_text("torch==2.5.1\n")
    return ["run", "--from", str(tmp_path / "freeze.txt")]


@pytest.fixture
def start(healthy):
    started = []

    def start(*job, **options):
        def usual_signals():  # a background shell job ignores some
            for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)

        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True} | options
        started.append(subprocess.Popen([*COMMAND, *healthy, "--", *job], preexec_fn=usual_signals, **streams))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_input_output_arguments_and_descriptors_are_the_jobs_own(start):
    ours, theirs = os.pipe()
    data = bytes(range(256)) * 20_000
    job = f'cat; printf "%s|" "$@" >&2; echo open > /dev/fd/{theirs}'
    process = start("sh", "-c", job, "sh", "a b", "--", "", "--help", stdin=subprocess.PIPE, pass_fds=[theirs])
    stdout, stderr = process.communicate(data)
    assert process.returncode == 0
    assert stdout == data
    assert os.read(ours, 9) == b"open\n"
    assert stderr.split(b"\n")[1:] == [b"a b|--||--help|"]


def test_one_destination_keeps_the_order_and_what_a_background_child_writes(start, tmp_path):
    job = f"echo 1; echo 2 >&2; echo 3; (until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo 4) &"
    process = start("sh", "-c", job, stderr=subprocess.STDOUT)
    assert process.wait() == 0
    (tmp_path / "go").touch()
    assert process.stdout.read().split(b"\n")[1:] == [b"1", b"2", b"3", b"4", b""]


def test_a_terminal_stays_a_terminal(start):
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "cols", "77", "rows", "11"], stdin=theirs, check=True)
    job = "import os; print(*map(os.isatty, range(3)), *os.get_terminal_size(), input())"
    process = start(sys.executable, "-c", job, stdin=theirs, stdout=theirs, stderr=theirs)
    os.write(ours, b"typed\n")
    assert process.wait() == 0
    seen = b""
    while b"11 typed" not in seen or not seen.endswith(b"\n"):
        seen += os.read(ours, 2**16)
    assert seen.endswith(b"True True True 77 11 typed\r\n")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_job_gets_each_signal_once_and_decides_how_to_end(start, send):
    names = "USR1", "USR2", "INT", "HUP", "QUIT", "XCPU", "RTMIN"
    if send is os.kill:
        names += "CONT", "URG", "WINCH"
    numbers = [getattr(signal, f"SIG{name}") for name in names]
    process = start(sys.executable, "-c", PRINTS_SIGNALS, *map(str, map(int, [*numbers, signal.SIGTERM])))
    assert process.stdout.readline() == b"up\n"
    for number in numbers:
        wait_until(lambda: len(children(process)) == 2)  # the job, and the witness that tells who was signalled
        before = children(process)
        send(process.pid, number)
        assert int(process.stdout.readline()) == number
        wait_until(lambda before=before: send is os.kill or children(process) - before)
    send(process.pid, signal.SIGTERM)
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (7, b"")
    assert stderr.count(b"\n") == 1


def children(process):
    found = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True)
    return set(found.stdout.split())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_a_signal_ends_ends_envdoctor_alike(start, tmp_path, number):
    process = start("env", f"MARK={tmp_path}", "sh", "-c", "echo up; exec sleep 600")
    process.stdout.readline()
    process.send_signal(number)
    _, stderr = process.communicate()
    assert stderr.count(b"\n") == 1
    assert process.returncode == -number
    wait_until(lambda: not processes_with(f"MARK={tmp_path}"), 10)


def test_a_reader_that_leaves_ends_the_job(start):
    process = start("yes")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait() == -signal.SIGPIPE


def test_an_unwritable_standard_error_changes_no_status(start):
    with Path("/dev/full").open("wb") as full:
        assert start("sh", "-c", "exit 3", stderr=full).wait() == 3


def test_output_that_cannot_be_written_is_not_lost_in_silence(start):
    with Path("/dev/full").open("wb") as full:
        process = start("echo", "result", stdout=full)
    assert process.communicate()[1].endswith(b"could not be written, and is lost: No space left on device\n")
    assert process.returncode == 0


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGUSR1), (os.killpg, signal.SIGUSR2)])
def test_a_schedulers_signal_during_the_check_leaves_nothing(venv, tmp_path, send, number):
    (venv.site / "stuck.pth").write_text(f"import time; open({str(tmp_path / 'begun')!r}, 'w'); time.sleep(600)")
    command = [*COMMAND, "run", "--python", venv.python, "--", "touch", tmp_path / "started"]
    variables = os.environ | {"MARK": str(tmp_path)}
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, start_new_session=True) as process:
        wait_until((tmp_path / "begun").exists)
        send(process.pid, number)
        assert (process.communicate()[1], process.returncode) == (b"", 128 + number)
    wait_until(lambda: not processes_with(f"MARK={tmp_path}"), 10)
    assert not (tmp_path / "started").exists()


def test_a_failure_is_explained_by_the_projects_rules_and_despite_unreadable_ones(healthy, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "our-own.toml").write_text(SITE_RULE)
    (tmp_path / "pyproject.toml").write_text('[tool.envdoctor]\nrules = ["site"]\n')
    job = "--", "sh", "-c", 'printf "Traceback (most recent call last):\n$0\n"; exit 1'
    assert "[our-own" in run(*healthy, *job, "RuntimeError: the tape robot is asleep", cwd=tmp_path).stderr
    assert "[gpu-out-of-memory" in run(*healthy, "--rules", "absent", *job, OOM).stderr


def test_a_failure_is_explained_though_much_output_follows(healthy):
    job = f"import sys; print('Traceback (most recent call last):\\n{OOM}', file=sys.stderr)"
    job += "; print(('x' * 999 + '\\n') * 6000)"
    done = run(*healthy, "--", sys.executable, "-c", f"{job}; sys.exit(3)")
    assert (done.returncode, len(done.stdout)) == (3, 6 * 10**6 + 1)
    assert "the job exited with status 3" in done.stderr
    assert "Seen   in the job's output: OutOfMemoryError" in done.stderr.replace("torch.Out", "Out")
    assert "  Fix " in done.stderr


@pytest.mark.parametrize(
    ("job", "status", "message"),
    [
        (["sh", "-c", "ulimit -c 0; kill -SEGV $$"], -signal.SIGSEGV, "killed by SIGSEGV"),
        (["CODE=9", "sh", "-c", "exit $CODE"], 9, "its output does not tell why"),
        (["true && exit 4"], 4, "status 4"),
        (["no-such-program"], 127, "cannot start no-such-program"),
        (["/etc/passwd"], 126, "Permission denied"),
    ],
)
def test_exit_statuses(healthy, job, status, message):
    done = run(*healthy, "--", *job)
    assert done.returncode == status
    assert message in done.stderr
    assert "fault in envdoctor" not in done.stderr


def test_an_error_in_the_launch_commands_interpreter_refuses_the_job(venv, tmp_path):
    (tmp_path / "train.py").write_text("open('started', 'w')")
    done = run("run", "--format", "json", "--", venv.python, "train.py", cwd=tmp_path)
    answer = json.loads(done.stdout)
    assert done.returncode == 125
    assert answer["environment"]["interpreter"].endswith("my env/bin/python")
    assert run("run", "--", venv.python, "-c", "open('started', 'w')", cwd=tmp_path).returncode == 125
    assert not (tmp_path / "started").exists()
    done = run("run", "--ignore", answer["findings"][0]["id"], "--", venv.python, "train.py", cwd=tmp_path)
    assert done.returncode == 0
    assert (tmp_path / "started").exists()


@pytest.mark.parametrize(
    "fault", ["1 / 0", "ctypes.string_at(0)", pytest.param("time.sleep(600)", marks=pytest.mark.slow)]
)
def test_a_fault_in_envdoctor_neither_stops_the_job_nor_changes_its_status(fault):
    broken = f"flow.run_check = flow.run_explain = lambda *_: {fault}"
    imports = "import ctypes, time; from envdoctor.pipeline import flow; from envdoctor.cli.app import main"
    code = f"{imports}; {broken}; main()"
    arguments = "run", "--timeout", "1", "--fail-on", "incomplete", "--", "sh", "-c", "echo ran; exit 3"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "ran\n")
    assert done.stderr.count("fault in envdoctor itself") == 2


def test_an_unreadable_job_starts_unless_a_whole_check_is_demanded(healthy):
    done = run(*healthy, "--job", "absent.yaml", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "not checked: cannot read absent.yaml" in done.stderr
    done = run(*healthy, "--fail-on", "incomplete", "--job", "absent.yaml", "--", "true")
    assert done.returncode == 125
    assert done.stderr.endswith("leave out --fail-on incomplete.\n")


def test_a_container_is_judged_by_its_output_and_never_by_the_hosts_python(venv, tmp_path):
    apptainer = tmp_path / "apptainer"
    frame = f'  File "{Path(pytest.__file__).parents[1]}/torch/x.py", line 1, in f'  # a path that the host has too
    apptainer.write_text(f"#!/bin/sh\nprintf 'Traceback (most recent call last):\\n{frame}\\n{OOM}\\n'; exit 1\n")
    apptainer.chmod(0o755)
    done = run("run", "--format", "json", "--", apptainer, "exec", "image.sif", venv.python, "train.py")
    note, _, explanation = done.stderr.partition("\n")
    assert done.returncode == 1
    assert "not checked: apptainer starts the job in a container" in note
    answer = json.loads(explanation)
    assert answer["environment"]["interpreter"] is None
    assert "memory" in answer["findings"][0]["id"]


def test_a_transcript_is_bounded_and_keeps_both_ends():
    transcript = Transcript()
    for number in range(20_000):
        transcript.add(b"%999d\n" % number)
    lines = bytes(transcript).split()
    assert (lines[0], lines[-1]) == (b"0", b"19999")
    assert 4000 < len(lines) < 5000
