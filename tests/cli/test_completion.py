"""Shell completion."""

import os
import shlex
import subprocess

import pytest

from envdoctor.cli.commands import dispatch
from tests.support.cli import COMMAND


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
        (["ex"], ["explain"]),
        (["prologue", "--scheduler", "p"], ["pbs"]),
    ],
)
def test_completion(words, offered, monkeypatch, capsys):
    monkeypatch.setenv("_ENVDOCTOR_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "\n".join(["envdoctor", *words]))
    monkeypatch.setenv("COMP_CWORD", str(len(words)))
    with pytest.raises(SystemExit):
        dispatch([])
    assert capsys.readouterr().out.split() == offered


def test_completion_through_the_script_that_bash_is_given(tmp_path):
    (tmp_path / "envdoctor").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    (tmp_path / "envdoctor").chmod(0o755)
    script = """eval "$(_ENVDOCTOR_COMPLETE=source_bash envdoctor)"
    COMP_WORDS=(envdoctor --set quantization = 4) COMP_CWORD=4
    _envdoctor_completion envdoctor; echo "${COMPREPLY[@]}"; complete -p envdoctor"""
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    offered, registered = subprocess.check_output(["bash", "-c", script], env=env, text=True).splitlines()
    assert offered == "4bit"
    assert "-o default" in registered  # which completes file names
