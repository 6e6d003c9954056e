"""Help, shell completion and suggestions."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from envdoctor.cli import check, diff, explain, fix, prologue, report
from envdoctor.cli import run as run_module
from envdoctor.cli.help import HELP
from envdoctor.cli.typer_app import typer_app
from envdoctor.model.errors import EnvdoctorError, nearest_name
from tests.support.cli import COMMAND, refusal, run

COMMANDS = (check.check, explain.explain, report.report, diff.diff, fix.fix, prologue.prologue, run_module.run)
RULE = 'schema = 1\ntitle = "Not here"\nseverity = "warning"\nbasis = "reported"\nexplanation = "No."\n'
RULE += '[when]\npackages = { peft = "*" }'


def invoke(*words, commands=COMMANDS):
    return CliRunner().invoke(typer_app(commands, ()), words, prog_name="envdoctor", terminal_width=78)


@pytest.mark.parametrize("name", HELP)
def test_help_has_examples_and_fits_80_columns(name):
    words = {"envdoctor": [], **{each: ["rules", each] for each in ("list", "show", "test")}}.get(name, [name])
    text = invoke(*words, "--help").output
    assert "  Examples:\n    envdoctor " in text
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search(r"<\w+|[{}]", text)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_are_command_lines_that_parse(command):
    calls = []

    def spy(**given):
        calls.append(given)

    spy.__name__, spy.__signature__ = command.__name__, command.__signature__
    for example in HELP[spy.__name__].examples:
        words = shlex.split(re.split(r"(?:^| )(?:--|>) ", example)[0], comments=True)
        invoke(*["check"] * (spy.__name__ == "check"), *words, commands=[spy])
    assert len(calls) == len(HELP[spy.__name__].examples)


@pytest.mark.parametrize(
    ("words", "offered"),
    [  # as bash splits them
        (["--no-p"], ["--no-probes"]),
        (["--vers"], ["--version"]),
        (["--probe", "load"], ["load-4bit", "load-8bit"]),
        (["fix", "--set", "p"], ["precision=", "peft=", "processes=", "parameters="]),
        (["--set", "trai"], ["trainer=sft", "trainer=dpo", "trainer=grpo"]),
        (["--set", "batch"], ["batch_size=", "batch_size=VALUE"]),
        (["--set", "resume", "="], ["true", "false"]),
        (["--set", "peft", "=", "lora", "--set", "precision", "=", "b"], ["bf16"]),
        (["--set", "=", "precision", "=", "b"], ["bf16"]),
        (["--set", "model", "=", "a"], []),
        (["--format", "=", "j"], ["json"]),
        (["explain", "a.log", "--ignore", "name-m"], ["name-missing"]),
        (["rules", "show", "fp16-adapter-g"], ["fp16-adapter-gradients"]),
        (["--job", ""], []),
    ],
)
def test_completion(words, offered, monkeypatch):
    monkeypatch.setenv("_ENVDOCTOR_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "\n".join(["envdoctor", *words]))
    monkeypatch.setenv("COMP_CWORD", str(len(words)))
    assert invoke().output.split() == offered


def test_completion_through_the_script_that_bash_is_given(tmp_path):
    (tmp_path / "envdoctor").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    (tmp_path / "envdoctor").chmod(0o755)
    script = """eval "$(_ENVDOCTOR_COMPLETE=source_bash envdoctor)"
    COMP_WORDS=(envdoctor --set quantization = 4) COMP_CWORD=4
    _envdoctor_completion envdoctor; echo "${COMPREPLY[@]}"; complete -p envdoctor"""
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    offered, registered = subprocess.check_output(["bash", "-c", script], env=env, text=True).splitlines()
    assert (offered, "-o default" in registered) == ("4bit", True)  # which completes file names


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["chekc"], "Did you mean 'check'?"),
        (["rules", "shwo"], "Did you mean 'show'?"),
        ([__file__], "Give a job with --job"),
        (["rules", "show", "name-missing"], "built-in check"),
    ],
)
def test_a_mistake_says_what_to_type(words, said):
    error = invoke(*words).exception
    assert (type(error), said in str(error)) == (EnvdoctorError, True)


def test_a_mistyped_option_gets_a_suggestion():
    assert "--python" in refusal("--pyton", "a")


@pytest.mark.parametrize(
    ("typed", "meant"), [("BF61", "bf16"), ("sharded", "bitsandbytes-sharded-model"), ("s", None), ("xyz", None)]
)
def test_the_nearest_name(typed, meant):
    assert nearest_name(typed, ["bf16", "unscale", "bitsandbytes-sharded-model"]) == meant


def test_a_rule_of_the_project_can_be_shown(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "ours.toml").write_text(RULE)
    (tmp_path / "pyproject.toml").write_text('[tool.envdoctor]\nrules = ["site"]')
    assert run("rules", "show", "ours", cwd=tmp_path).stdout.startswith("warning  Not here [ours]")


def test_a_piped_check_imports_neither_typer_nor_rich():
    imported = run("--from", "-", stdin="peft==0.11.1", PYTHONPROFILEIMPORTTIME=1).stderr
    assert "envdoctor.render.page" in imported
    assert re.findall(r"(?m) (?:typer|rich|click)$", imported) == []


def test_the_picture_is_small_and_fetches_nothing():
    picture = (Path(__file__).parents[2] / "docs" / "example.svg").read_text("utf-8")
    assert len(picture.encode()) < 30_000
    assert not re.search(r"url\((?!#)|href|@import|@font-face", picture)


def test_a_stray_script_gets_a_hint():
    done = run("--no-probes", "train.py")
    assert (done.returncode, "'train.py'. Give a script or config with --job" in done.stderr) == (2, True)
