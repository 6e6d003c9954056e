"""The report on a terminal: its order, colour and width."""

import io
import os
import pty
import re
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envdoctor
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding
from envdoctor.model.probe import ProbeResult
from envdoctor.render.page import Page
from envdoctor.render.terminal import marked
from tests.support.cli import COMMAND, run, settings
from tests.support.reports import finding_with, report_with, terminal_text

BROKEN = settings(precision="fp16", weights_dtype="fp16", peft="lora")


def on_a_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm-256color", "COLUMNS": "80", **variables}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        chunks = []
        try:
            while chunk := os.read(ours, 4096):
                chunks.append(chunk)
        except OSError:  # how Linux ends a terminal's output
            pass
    os.close(ours)
    return b"".join(chunks).decode()


@pytest.fixture
def old_peft(venv):
    venv.add_torch("2.3.1+cpu").add("peft", "0.11.1")
    return venv


def test_colour_and_progress_only_on_a_terminal_that_wants_them(old_peft):
    arguments = ["--python", old_peft.python, "--no-probes", *BROKEN]
    assert "\x1b[1;31merror" in on_a_terminal(*arguments)
    plain = on_a_terminal(*arguments, NO_COLOR="1")
    assert "Gathering facts" in plain
    assert "\x1b" not in plain
    piped = run(*arguments)
    assert "\x1b" not in piped.stdout
    assert piped.stderr == ""
    assert piped.stdout.endswith("\nbroken: 1 error.\n")


def test_the_install_command_is_one_line_for_that_interpreter(old_peft):
    old_peft.add("pip", "24.0")
    text = on_a_terminal("--python", old_peft.python, "--no-probes", *BROKEN, NO_COLOR="1", COLUMNS="40")
    (command,) = [line for line in text.splitlines() if "pip install" in line]
    assert shlex.split(command) == [str(old_peft.python), "-m", "pip", "install", "peft>=0.12.0,<0.13", "torch==2.3.1"]


def test_only_commands_and_links_are_wider_than_the_terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a path is never wrapped either
    (tmp_path / "paste").write_text(
        "torch==2.1.2\ntransformers==4.42.4\npeft==0.4.0\nbitsandbytes==0.41.1\nnumpy==2.0.1"
    )
    for arguments in (["--from", "paste"], ["rules"]):
        lines = on_a_terminal(*arguments, NO_COLOR="1").splitlines()
        assert len(lines) > 20
        assert [line for line in lines if len(line) > 80 and not re.search("pip install|https://", line)] == []


def test_a_notebook_cell_gets_no_spinner(old_peft):
    text = on_a_terminal("--python", old_peft.python, "--no-probes", JPY_PARENT_PID="1")
    assert text.count("Gathering facts") == 1, text
    assert "\x1b[2K" not in text


def test_a_report_as_a_string_has_no_colour(old_peft, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as a kernel does
    text = str(envdoctor.check(python=old_peft.folder, no_probes=True))
    assert "\nPython     3." in f"\n{text}"
    assert "\x1b" not in text


@pytest.mark.parametrize("word", ["passed", "warning", "info", "error"])
def test_colours_stand_out_on_black_and_on_white(word):
    from rich.style import Style

    channels = Style.parse(marked(word).pieces[0][1]).color.get_truecolor().normalized
    red, green, blue = (((channel + 0.055) / 1.055) ** 2.4 for channel in channels)
    luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    assert 1.05 / (luminance + 0.05) > 3
    assert word == "error" or (luminance + 0.05) / 0.05 > 3  # red is the terminal's own


@given(st.integers(0, 110), st.sampled_from(["`envdoctor --probe eval`", "[an-id, likely]", "peft 0.11.1"]))
def test_what_belongs_together_stays_on_one_line(before, phrase):
    Page(text := io.StringIO()).line("Why ", f"{'x' * before} {phrase} and so on")
    assert phrase in text.getvalue()


def test_probes_skipped_for_one_reason_share_a_row():
    reasons = {"eval": "imports failed", "job": "imports failed", "fsdp": "no GPU"}
    probes = [
        ProbeResult(name=name, status="skipped", device="cpu", seconds=0, detail=why) for name, why in reasons.items()
    ]
    assert "skipped  eval, job: imports failed\nskipped  fsdp: no GPU\n" in terminal_text(
        report_with(probes=tuple(probes))
    )


def test_an_error_message_is_shown_once_and_a_condition_first():
    about = {"id": "a", "certainty": "known", "title": "it fails", "explanation": "Because."}
    error = Finding(severity="error", evidence=("KeyError: 'x'", "the job probe, on cpu: KeyError: 'x'"), **about)
    text = terminal_text(report_with(findings=(error, Finding(severity="info", condition="resume=true", **about))))
    assert text.count("KeyError") == 1, text
    assert "Seen   the job probe" in text
    assert "info     If resume=true: it fails [a]" in text


def test_findings_come_first_and_the_verdict_last():
    report = report_with(
        Environment(python="3.11.7", interpreter="/env/bin/python", nvcc="12.1", packages={"peft": "0.11.1"}),
        findings=(finding_with(id="a", title="It fails"), finding_with(id="b", title="It is slow", severity="info")),
        unchecked=("The GPU was not checked",),
        probes=(ProbeResult(name="imports", status="passed", seconds=1.5, detail="fine"),),
    )
    assert terminal_text(report).splitlines() == [
        "error    It fails [a]",
        "  Why    E",
        "",
        "info     It is slow [b]",
        "note     The GPU was not checked",
        "",
        "Python     3.11.7, at /env/bin/python",
        "Libraries  peft 0.11.1",
        "",
        "passed   imports     cpu     1.5s  fine",
        "",
        "broken: 1 error.",
    ]


def test_a_report_without_findings_starts_with_its_facts():
    assert terminal_text(report_with(Environment(python="3.11.7"))).startswith("Python     3.11.7\n\nready: ")
