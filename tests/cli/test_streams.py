"""Standard streams that are closed, full or limited to ASCII."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, only, refusal, report, run, shell, statuses

BROKEN = "peft==0.17.1\ntransformers==5.0.0\n"


@pytest.fixture
def paste(tmp_path):
    (tmp_path / "paste").write_text(BROKEN)
    (tmp_path / "other").write_text("peft==0.18.0\n")
    return tmp_path / "paste"


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", [["--from", "paste"], ["diff", "paste", "other"]])
def test_a_closed_pipe_is_no_finding(paste, arguments, unbuffered):
    theirs, ours = os.pipe()
    os.close(theirs)
    variables = {**os.environ, "PYTHONUNBUFFERED": unbuffered}  # if it is set, Typer meets the error first
    done = subprocess.run([*COMMAND, *arguments], stdout=ours, stderr=subprocess.PIPE, cwd=paste.parent, env=variables)
    os.close(ours)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")
def test_output_to_a_full_disk(paste):
    message = refusal("--from", paste, under=shell('"$@" >/dev/full'))
    assert message == "envdoctor: cannot write the output: No space left on device\n"
    assert refusal("--from", paste.with_name("gone"), under=shell('"$@" 2>/dev/full')) == ""


def test_closed_streams_change_no_status(small, paste):
    assert statuses(report(*small.arguments, under=shell('"$@" <&- 2>&-'))) == {"imports": "passed"}
    done = run("--from", paste, under=shell('"$@" >&-'))
    assert (done.returncode, done.stderr) == (1, "")
    assert "standard input" in refusal("--from", "-", under=shell('"$@" <&-'))


def test_an_ascii_locale(small):
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": 0, "PYTHONUTF8": 0}
    small.log.with_suffix(".fail").write_text("no good")
    folder = small.folder / "caf\N{LATIN SMALL LETTER E WITH ACUTE}"
    folder.symlink_to(small.venv.folder)
    done = run("--python", folder, *only("imports"), **locale)
    assert (done.returncode, done.stderr) == (1, "")
    assert "RuntimeError: no good" in done.stdout
    done = run("explain", "-", stdin="RuntimeError: no \N{SNOWMAN} here", **locale)
    assert (done.returncode, done.stderr) == (1, "")
    assert r"no \u2603 here" in done.stdout
