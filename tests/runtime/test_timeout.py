"""An input that never ends does not outlast --timeout."""

import subprocess
import sys

import pytest

IMPATIENT = """\
from envdoctor.cli import app
from envdoctor.runtime import signals
signals.TIMEOUT_GRACE_SECONDS = 0.5
app.main()
"""


@pytest.mark.parametrize("words", ["--from -", "explain -", "report --from -", "diff - other.txt"])
def test_a_silent_pipe_is_given_up(words):
    command = [sys.executable, "-c", IMPATIENT, *words.split(), "--timeout", "0.1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.wait(120) == 2
        assert process.stderr.read().startswith("envdoctor: gave up after --timeout 0.1")
