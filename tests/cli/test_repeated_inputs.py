"""An input that is named twice is used twice, or refused."""

import pytest

from tests.support.cli import finding, refusal, report, run

FREEZE = "torch==2.4.0\ntransformers==4.44.2\npeft==0.11.1\n"
HEAD = 'Traceback (most recent call last):\n  File "train.py", line 7, in <module>\n'
LOGS = {
    "root.log": HEAD + "ValueError: Attempting to unscale FP16 gradients.\n",
    "same.log": HEAD + "ValueError: Attempting to unscale FP16 gradients.\n",
    "wake.log": HEAD + "RuntimeError: the other side went away\n",
    "fine.log": "all done\n",
}


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {**LOGS, "freeze.txt": FREEZE}.items():
        (tmp_path / name).write_text(text)
    return lambda *names: [
        "report",
        "--from",
        "freeze.txt",
        "--set",
        "peft=lora",
        *(f"--log={name}.log" for name in names),
    ]


@pytest.mark.parametrize("order", [("root", "wake"), ("wake", "root")])
def test_every_log_is_explained_and_quoted_and_the_explained_one_leads(logs, order):
    first, second, *_ = report(*logs(*order))["findings"]
    assert first["id"] == "fp16-adapter-gradients"
    assert second["title"] == "RuntimeError: the other side went away"
    assert "may only be a result" in second["explanation"]
    text = run(*logs(*order)).stdout
    assert text.index("In root.log:") < text.index("In wake.log:")


def test_ranks_that_fail_alike_give_one_finding_and_one_quote(logs):
    evidence = finding(report(*logs("root", "same", "root")), "fp16-adapter-gradients")["evidence"]
    assert [line.partition(":")[0] for line in evidence if ".log" in line] == ["in root.log", "in same.log"]
    text = run(*logs("root", "same")).stdout
    assert "In root.log and same.log:" in text
    assert text.count("Traceback") == 1


def test_a_log_without_a_failure_is_named_and_hides_no_other(logs):
    answer = report(*logs("root", "fine"))
    assert answer["verdict"] == "broken"
    assert "no failure was found in fine.log" in answer["unchecked"]


def test_an_ignored_failure_is_named_and_is_not_ready(logs):
    answer = report(*logs("root"), "--ignore", "fp16-adapter-gradients")
    assert answer["verdict"] == "incomplete"
    assert {"id": "fp16-adapter-gradients", "severity": "error", "by": "--ignore"} in answer["ignored"]


def test_a_missing_log_is_refused_wherever_it_stands(logs):
    assert "gone.log" in refusal(*logs("gone", "root"))


@pytest.mark.parametrize("command", [[], ["report"], ["fix"], ["explain", "root.log"]])
def test_two_interpreters_are_refused(command):
    assert "--python is given more than once" in refusal(*command, "--python", "a", "--python=b")


def test_an_interpreter_in_the_launch_command_is_no_second_one(venv):
    done = run("--python", venv.python, "--no-probes", "--", "python", "train.py", "--python", "3.11")
    assert done.stderr == ""


def test_a_stray_log_is_refused_with_a_hint():
    assert "report --log A --log B" in refusal("explain", "a.log", "b.log")
    assert "a --log of its own" in refusal("report", "--log", "a.log", "b.log")
