"""envdoctor report, and what it keeps private."""

import json
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import envdoctor
from envdoctor.bugreport.render import bug_report
from envdoctor.model.bug_report import BugReport, Excerpt
from envdoctor.model.environment import Environment, Gpu
from envdoctor.redaction.redactor import redacted
from tests.support.cli import DATA, problems, refusal, report, run, settings
from tests.support.jobs import environment_in
from tests.support.reports import browser_text, report_with

HALF = settings(precision="fp16", weights_dtype="fp16", peft="lora")
TOKEN = "hf_" + "aB3" * 12
LOG = f"""\
step 1
Traceback (most recent call last):
  File "/home/bvelasco/env/lib/python3.10/site-packages/torch/amp/grad_scaler.py", line 212, in _unscale_grads_
ValueError: Attempting to unscale FP16 gradients. ``` /scratch/bvelasco/run on 10.20.30.40 with {TOKEN}
"""


def test_a_report_reads_back_however_it_was_copied(venv, machine):
    machine("Tesla T4,7,5,15360", "Tesla T4,7,5,15360", driver="470.57.02", cuda=11040)
    venv.add_torch("2.2.2+cu121", "sm_75 sm_80", cuda="12.1").add("peft", "0.11.1", "numpy>=1.17")
    done = run("report", "--python", venv.python, "--no-probes", *HALF)
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith("**envdoctor: broken**")
    live = venv.report(*HALF)
    assert problems(live).keys() >= {"driver-too-old", "fp16-adapter-gradients", "unmet-requirement"}
    assert report("--from", "-", stdin=done.stdout) == live

    page = browser_text(done.stdout)
    whole = environment_in([(done.stdout, "")])
    quoted = "".join(f"> {line}\r\n" for line in page.splitlines())
    for copy in (page, quoted, " ".join(page.split()), page.replace(" ", "\u00a0")):
        assert environment_in([(f"Here you are, with peft 0.1.0:\n{copy}\nThanks!", "")]) == whole

    # A browser does not copy a part that is folded.
    visible = browser_text(re.sub(r"(?s)<details>.*?</details>", "", done.stdout))
    for copy in (visible, page[:-200]):
        environment, job = environment_in([(copy, "")])
        for key in ("python", "platform", "glibc", "driver", "driver_cuda", "gpus", "packages"):
            assert getattr(environment, key) == getattr(whole[0], key)
        assert job == whole[1]
        assert environment.conflicts == {}


@pytest.mark.parametrize("form", ["markdown", "json"])
def test_an_error_that_rests_on_a_script_does_not_read_back_as_ready(tmp_path, form):
    (tmp_path / "train.py").write_text("import transformers\ntransformers.TrainingArguments(evaluation_strategy='no')")
    saved = run("report", "--from", "-", "--job", tmp_path / "train.py", "--format", form, stdin="transformers==4.57.6")
    again = report("--from", "-", stdin=saved.stdout)
    assert saved.returncode == 1
    assert problems(again) == {"keyword-unknown": "error"}


def test_it_says_so_when_a_model_of_unknown_size_leaves_memory_unchecked():
    arguments = ["--from", "-", "--set", "model=nobody/nothing"]
    assert "--set parameters=7B" in run(*arguments, stdin="GPU: Tesla T4").stdout
    assert "--set parameters=7B" not in run(*arguments, "--set", "parameters=1B", stdin="GPU: Tesla T4").stdout


@given(st.text(st.sampled_from(list('`<>&@*_|\\" \n~[]a\u00a0\u00e9')), min_size=1))
def test_any_text_stays_text_and_survives(text):
    environment = Environment(gpus=(Gpu(f"{text}<b>"),), packages={"torch": "2.1.0"})
    excerpt = Excerpt(f"{text}\n<b>\n```\n<b>", (f"{text}<b>", "other.log"))
    markdown = bug_report(BugReport(report_with(environment), launch=f"python '{text}<b>.py'", excerpts=(excerpt,)))
    assert "<b>" not in MarkdownIt("commonmark").render(markdown)
    assert environment_in([(browser_text(markdown), "")])[0] == environment


def test_a_log_is_explained_and_quoted_without_its_secrets(venv, tmp_path):
    venv.add_torch("2.3.1+cpu").add("peft", "0.11.1")
    config = tmp_path / "huggingface" / "accelerate" / "default_config.yaml"
    config.parent.mkdir(parents=True)
    config.write_text((DATA / "fsdp.yaml").read_text() + "main_process_ip: headnode4\n")
    launch = ["DB_URI=plum", "torchrun", "--master_addr=headnode5", "t.py", "--hub_token", "quince"]
    arguments = ["report", "--python", venv.python, "--no-probes", "--log", "-", *HALF]
    text = run(*arguments, "--", *launch, stdin=LOG, HOME=tmp_path, WANDB_API_KEY="medlar").stdout
    assert "`fp16-adapter-gradients`, confirmed" in text.splitlines()[2]
    assert 'grad_scaler.py", line 212' in text
    assert "distributed_type: FSDP" in text
    assert "~/'my env/bin/python'" in text
    assert re.findall(f"bvelasco|10.20.30|{TOKEN}|plum|quince|medlar|headnode|{tmp_path}", text) == []
    answer = report(*arguments, stdin=LOG, HOME=tmp_path)
    assert answer["environment"]["interpreter"] == "~/my env/bin/python"
    assert re.findall(f"10.20.30|{TOKEN}|{tmp_path}", json.dumps(answer)) == []


def test_a_report_where_torch_cannot_be_imported(venv):
    venv.add_torch("2.3.1+cpu")
    done = run("report", "--python", venv.python, "--probe", "imports")
    assert done.returncode == 1
    assert "| imports | failed |" in done.stdout
    assert "- torch version: 2.3.1+cpu" in done.stdout


def test_logs_that_tell_nothing(tmp_path):
    assert "No such file" in refusal("report", "--log", tmp_path / "gone.log")
    assert "only once" in refusal("report", "--log", "-", "--from", "-")
    (tmp_path / "fine.log").write_text("all done\n")
    done = run("report", "--from", "-", "--log", tmp_path / "fine.log", stdin="peft==0.4.0")
    assert "Gap: no failure was found" in done.stdout


def test_only_listed_variables_are_reported():
    saved = {"schema": 1, "environment": {"variables": {"NCCL_P2P_DISABLE": "1", "MY_PLAN": "plum"}}}
    answer = report("--from", "-", stdin=json.dumps(saved))
    assert answer["environment"]["variables"] == {"NCCL_P2P_DISABLE": "1"}


def test_the_python_function_is_not_redacted(venv, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    answer = envdoctor.check(python=venv.python, no_probes=True)
    assert answer.environment.interpreter == str(venv.python)
    assert str(tmp_path) not in msgspec.json.encode(redacted(answer)).decode()
