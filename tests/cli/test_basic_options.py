"""Wrong options are refused, and `--version` and `--fail-on` do what they say."""

import pytest

import envdoctor
from tests.support.cli import refusal, report, run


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


def test_fail_on_warning():
    paste = "torch==2.6.0\ntorchaudio==2.4.1\n"
    levels = ("error", "warning", "incomplete")
    assert [report("--from", "-", "--fail-on", level, stdin=paste)["status"] for level in levels] == [0, 1, 1]
