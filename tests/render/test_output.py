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
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.probe import ProbeResult
from envdoctor.render.commands import commands
from envdoctor.render.markdown import code
from envdoctor.render.page import Page
from envdoctor.render.terminal import marked, write_report
from tests.support.cli import COMMAND, refusal, report, run, settings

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
    assert ("Gathering facts" in plain, "\x1b" in plain) == (True, False)
    piped = run(*arguments)
    assert ("\x1b" in piped.stdout, piped.stderr) == (False, "")
    assert piped.stdout.endswith("\nbroken: 1 error.\n")


def test_the_install_command_is_one_line_for_that_interpreter(old_peft):
    old_peft.add("pip", "24.0")
    text = on_a_terminal("--python", old_peft.python, "--no-probes", *BROKEN, NO_COLOR="1", COLUMNS="40")
    (command,) = [line for line in text.splitlines() if "pip install" in line]
    assert shlex.split(command) == [str(old_peft.python), "-m", "pip", "install", "peft>=0.12.0,<0.13", "torch==2.3.1"]


def test_an_environment_without_pip_gets_a_uv_command(old_peft):
    text = run("--python", old_peft.python, "--no-probes", *BROKEN, PATH=os.path.dirname(COMMAND[0])).stdout  # noqa: PTH120
    assert f"uv pip install --python '{old_peft.python}' 'peft>=0.12.0,<0.13'" in text


def test_a_windows_paste_gets_double_quotes():
    assert (
        'pip install "peft>=0.12.0,<0.13"' in run("--from", "-", *BROKEN, stdin="peft==0.11.1\nOS: Windows 11").stdout
    )


def test_users_text_stays_text():
    hostile = "GPU: \x1b]0;owned\x07 [red]x[/] <img src=x> | `a` @everyone \u202e caf\u00e9"
    text = run("--from", "-", stdin=hostile, PYTHONIOENCODING="ascii").stdout
    assert r"\x1b]0;owned\x07 [red]x[/] <img src=x> | a @everyone \u202e caf\xe9" in text
    markdown = run("--from", "-", "--format", "markdown", stdin=hostile).stdout
    assert r"\[red\]x\[/\] \<img src=x\> \| a @<!-- -->everyone" in markdown
    assert "\x1b" not in markdown + run("--from", "-", "--format", "json", stdin=hostile).stdout


def test_the_fixed_json_keys(old_peft):
    answer = old_peft.report(*BROKEN)
    assert answer.keys() >= {"schema", "verdict", "environment", "job", "job_sources", "findings", "probes"}
    assert answer["environment"].keys() >= {"python", "driver", "gpus", "packages", "packages_complete"}
    first = answer["findings"][0]
    assert first.keys() >= {"id", "severity", "certainty", "title", "explanation", "evidence", "fixes", "sources"}
    assert first["fixes"][0].keys() >= {"summary", "install", "remove", "reinstall", "index_url", "set", "env"}


def test_fail_on_warning():
    paste = "torch==2.6.0\ntorchaudio==2.4.1\n"
    levels = ("error", "warning", "incomplete")
    assert [report("--from", "-", "--fail-on", level, stdin=paste)["status"] for level in levels] == [0, 1, 1]


def test_the_python_function(old_peft, capfd):
    facts = {"precision": "fp16", "weights_dtype": "fp16", "peft": "lora", "resume": False}
    answer = envdoctor.check(python=old_peft.folder, set=facts, no_probes=True)
    assert isinstance(answer, envdoctor.Report)
    assert (answer.verdict, answer.exit_status(), answer.job) == ("broken", 1, facts)
    assert answer.findings[0].fixes[0].install == ("peft>=0.12.0",)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(envdoctor.EnvdoctorError, match="Did you mean 'unscale'"):
        envdoctor.check(probe="unscael")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--python", "python3", "--from", "-"], "either --python or --from"),
        (["--probe", "eval", "--no-probes"], "--probe cannot go with"),
        (["--timeout", "0"], "positive"),
        (["--format", "xml"], "xml"),
        (["chekc"], "chekc"),
    ],
)
def test_bad_usage(arguments, message):
    assert message in refusal(*arguments)


def test_version():
    assert run("--version").stdout == f"envdoctor {envdoctor.__version__}\n"


def text_of(**fields):
    blank = {"environment": Environment(), "job": {}, "job_sources": {}, "job_assumed": (), "unchecked": ()}
    whole = envdoctor.Report(envdoctor="", verdict="ready", **{"findings": (), "probes": (), **blank, **fields})
    write_report(whole, text := io.StringIO())
    return text.getvalue()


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
    assert (text.count("Gathering facts"), "\x1b[2K" in text) == (1, False)


def test_a_report_as_a_string_has_no_colour(old_peft, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as a kernel does
    assert str(envdoctor.check(python=old_peft.folder, no_probes=True)).startswith("Python ")


@pytest.mark.parametrize("word", ["passed", "warning", "info", "error"])
def test_colours_stand_out_on_black_and_on_white(word):
    from rich.style import Style

    channels = Style.parse(marked(word).pieces[0][1]).color.get_truecolor().normalized
    red, green, blue = (((each + 0.055) / 1.055) ** 2.4 for each in channels)
    luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    assert 1.05 / (luminance + 0.05) > 3
    assert word == "error" or (luminance + 0.05) / 0.05 > 3  # red is the terminal's own


@given(st.integers(0, 110), st.sampled_from(["`envdoctor --probe eval`", "[an-id, known]", "peft 0.11.1"]))
def test_what_belongs_together_stays_on_one_line(before, phrase):
    Page(text := io.StringIO()).line("Why ", f"{'x' * before} {phrase} and so on")
    assert phrase in text.getvalue()


def test_probes_skipped_for_one_reason_share_a_row():
    reasons = {"eval": "imports failed", "job": "imports failed", "fsdp": "no GPU"}
    probes = [
        ProbeResult(name=name, status="skipped", device="cpu", seconds=0, detail=why) for name, why in reasons.items()
    ]
    assert "skipped  eval, job: imports failed\nskipped  fsdp: no GPU\n" in text_of(probes=tuple(probes))


def test_an_error_message_is_shown_once_and_a_condition_first():
    about = {"id": "a", "certainty": "known", "title": "it fails", "explanation": "Because."}
    error = Finding(severity="error", evidence=("KeyError: 'x'", "the job probe, on cpu: KeyError: 'x'"), **about)
    text = text_of(findings=(error, Finding(severity="info", condition="resume=true", **about)))
    assert (text.count("KeyError"), "Seen   the job probe" in text) == (1, True)
    assert "info     If resume=true: it fails [a]" in text


def test_a_shell_expands_the_home_of_a_redacted_interpreter():
    (line,) = commands(Fix("", install=("peft",)), Environment(interpreter="~/my env/python"))
    done = subprocess.run(["sh", "-c", f"printf '%s|' {line}"], env={"HOME": "/h"}, capture_output=True, text=True)
    assert done.stdout == "/h/my env/python|-m|pip|install|peft|"


def test_code_in_markdown_cannot_be_closed_early():
    assert [code(text) for text in ("a", "`a`", "")] == ["`a`", "`` `a` ``", "`  `"]
