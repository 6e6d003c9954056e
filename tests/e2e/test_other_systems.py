"""The static checks and explain need nothing that Windows or macOS lacks."""

import json
import math
import os
import subprocess
import sys

import pytest

from envdoctor.installed.interpreter.find import find_interpreter
from envdoctor.installed.interpreter.launch import launch_interpreter
from envdoctor.jobs.launch.command import command_start
from tests.support.cli import DATA, problems
from tests.support.installs import install

BROKEN = "peft==0.17.1\ntransformers==5.0.0\nImportError: cannot import name 'HybridCache' from 'transformers'"


def run_on(platform, *arguments, cwd):
    command = [sys.executable, DATA / "other_system.py", platform, *arguments]
    variables = {**os.environ, "XDG_CACHE_HOME": str(cwd / "cache")}  # so that nothing is spared by the cache
    done = subprocess.run(command, input=BROKEN, capture_output=True, text=True, cwd=cwd, env=variables)
    assert (done.returncode, done.stderr) == (1, "")
    assert "check-crashed" not in done.stdout
    return done.stdout


@pytest.mark.parametrize(
    ("platform", "name"), [("win32", "windows"), pytest.param("darwin", "macos", marks=pytest.mark.slow)]
)
def test_a_live_check_of_a_job(venv, tmp_path, platform, name):
    install(venv.add_torch("2.5.1"), "peft", "0.15.0", {"peft/__init__.py": "from . import a\n", "peft/a.py": "a = 1"})
    (venv.site / "peft/a.py").unlink()
    (venv.site / "system.pth").write_text(f"import platform, sys; sys.platform = {platform!r}")
    (tmp_path / "train.py").write_text("import peft\n")
    (tmp_path / "pyproject.toml").write_text("[tool.envdoctor]\nignore = []\n")
    answer = json.loads(run_on(platform, "--no-probes", "--format=json", "--", venv.python, "train.py", cwd=tmp_path))
    facts = answer["environment"]
    assert (facts["platform"], facts["crashes"], problems(answer)["files-missing"]) == (name, [], "error")


@pytest.mark.parametrize(
    ("platform", "arguments"),
    [
        ("win32", "explain -"),
        ("win32", "diff - paste"),  # Typer reads this one, and loads every command
        pytest.param("win32", "report --from paste --log -", marks=pytest.mark.slow),
        pytest.param("darwin", "explain -", marks=pytest.mark.slow),
        pytest.param("darwin", "diff - paste", marks=pytest.mark.slow),
        pytest.param("darwin", "report --from paste --log -", marks=pytest.mark.slow),
    ],
)
def test_the_commands_that_read_text(tmp_path, platform, arguments):
    (tmp_path / "paste").write_text("peft==0.17.1\ntransformers==4.57.0\n")
    assert "peft" in run_on(platform, *arguments.split(), cwd=tmp_path)


def executable(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)
    return str(path)


@pytest.mark.parametrize("inside", ["Scripts/python.exe", "python.exe"])
def test_the_folder_of_a_windows_environment(tmp_path, inside):
    python = executable(tmp_path / inside)
    assert find_interpreter(str(tmp_path)) == python


def test_conda_on_windows_keeps_python_above_its_scripts(tmp_path):
    python, launcher = executable(tmp_path / "python"), executable(tmp_path / "Scripts/torchrun")
    assert launch_interpreter(command_start((launcher, "train.py")), math.inf).python == python
