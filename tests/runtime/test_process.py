"""Short commands and background processes end on time, and leave nothing running."""

import os
import signal

import pytest

from envdoctor.runtime.process import background_process, run_command
from tests.support.cli import processes_with, wait_until


def test_a_command_gets_no_input_and_gives_its_status_and_output(tmp_path):
    script = 'cat; echo "$WORD" *; echo complaint >&2; exit 3'
    (tmp_path / "file").touch()
    done = run_command(["sh", "-c", script], 60, env=os.environ | {"WORD": "hello"}, cwd=str(tmp_path))
    assert (done.returncode, done.stdout, done.stderr) == (3, b"hello file\n", b"complaint\n")


def test_a_command_that_cannot_start_raises():
    with pytest.raises(FileNotFoundError):
        run_command(["no-such-program"], 60)


def test_a_late_command_is_killed_with_its_children(tmp_path):
    with pytest.raises(TimeoutError):
        run_command(["sh", "-c", "sleep 600 & sleep 600"], 0.3, env=os.environ | {"MARK": str(tmp_path)})
    wait_until(lambda: not processes_with(f"MARK={tmp_path}"), 10)


@pytest.mark.parametrize(("trap", "number"), [(":", signal.SIGTERM), ("trap '' TERM", signal.SIGKILL)])
def test_a_background_process_is_terminated_and_then_killed(tmp_path, trap, number):
    command = ["sh", "-c", f"{trap}; touch '{tmp_path}/up'; exec sleep 600"]
    with background_process(command, env=os.environ, inherit_stdin=False, grace=0.5) as process:
        wait_until((tmp_path / "up").exists)
    assert process.wait(60) == -number
