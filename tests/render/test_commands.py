"""A fix is printed as commands that the inspected machine's shell can run."""

import os
import subprocess

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.render.commands import commands
from tests.support.cli import COMMAND, run, settings

BROKEN = settings(precision="fp16", weights_dtype="fp16", peft="lora")


def test_an_environment_without_pip_gets_a_uv_command(venv):
    venv.add_torch("2.3.1+cpu").add("peft", "0.11.1")
    text = run("--python", venv.python, "--no-probes", *BROKEN, PATH=os.path.dirname(COMMAND[0])).stdout  # noqa: PTH120
    assert f"uv pip install --python '{venv.python}' 'peft>=0.12.0,<0.13'" in text


def test_a_windows_paste_gets_double_quotes():
    text = run("--from", "-", *BROKEN, stdin="peft==0.11.1\nOS: Windows 11").stdout
    assert 'pip install "peft>=0.12.0,<0.13"' in text


def test_a_shell_expands_the_home_of_a_redacted_interpreter():
    (line,) = commands(Fix("", install=("peft",)), Environment(interpreter="~/my env/python"))
    done = subprocess.run(["sh", "-c", f"printf '%s|' {line}"], env={"HOME": "/h"}, capture_output=True, text=True)
    assert done.stdout == "/h/my env/python|-m|pip|install|peft|"
