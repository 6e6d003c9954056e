"""--debug shows the traceback of a fault in envdoctor, wherever the fault is caught."""

import pytest

from tests.support.cli import run
from tests.support.hooks import fault_in_envdoctor

HINT = "run again with --debug"
PLANTED = "def planted():\n    {}\nplanted()"
JOB = ("--", "sh", "-c", "echo ran")
PASTE = "torch==2.5.1\npeft==0.11.1\n"
RAISE = "raise KeyError('oh no')"
CRASHING_CHECK = """\
from envdoctor.model.check import Check
from envdoctor.pipeline import flow
def planted(*_):
    raise KeyError("oh no")
flow.CHECKS = (*flow.CHECKS, Check(subject="nothing", run=planted))
"""


def run_with_fault(tmp_path, module, statement, *arguments):
    path = fault_in_envdoctor(tmp_path, PLANTED.format(statement), module=module)
    return run(*arguments, stdin=PASTE, PYTHONPATH=path)


@pytest.mark.parametrize("debug", [[], ["--debug"]], ids=["plain", "debug"])
@pytest.mark.parametrize(
    ("module", "statement", "options", "job", "status"),
    [
        pytest.param("typer", RAISE, "--from -", (), 2, id="before parsing"),
        pytest.param("envdoctor.render.terminal", RAISE, "--from -", (), 2, id="outside any check"),
        pytest.param(
            "envdoctor.render.terminal", "raise EOFError", "--from -", (), 2, id="what Typer takes for Ctrl-D"
        ),
        pytest.param("envdoctor.cli.rules", RAISE, "rules list", (), 2, id="rules"),
        pytest.param("envdoctor.run.checks", RAISE, "run", JOB, 0, id="run"),
        pytest.param("envdoctor.run.checks", "ctypes.string_at(0)", "run", JOB, 0, id="run, segmentation fault"),
        pytest.param(
            "envdoctor.run.checks",
            "time.sleep(600)",
            "run --timeout 0.1",
            JOB,
            0,
            id="run, hang",
            marks=pytest.mark.slow,
        ),
        pytest.param("envdoctor.prologue.node_check", RAISE, "prologue --drain --timeout 120", (), 0, id="hook"),
        pytest.param(
            "envdoctor.prologue.node_check",
            "ctypes.string_at(0)",
            "prologue --drain --timeout 120",
            (),
            0,
            id="hook, segmentation fault",
        ),
    ],
)
def test_a_fault_shows_its_traceback_or_says_how_to_get_it(tmp_path, module, statement, options, job, status, debug):
    done = run_with_fault(tmp_path, module, statement, *options.split(), *debug, *job)
    assert done.returncode == status, done.stderr
    assert "fault in envdoctor" in done.stderr
    if debug:
        assert "in planted" in done.stderr
        assert HINT not in done.stderr
    else:
        assert "in planted" not in done.stderr
        assert HINT in done.stderr


def test_a_crashed_check_shows_its_traceback_beside_the_report(tmp_path):
    def check(*debug):
        return run("--from", "-", *debug, stdin=PASTE, PYTHONPATH=path)

    path = fault_in_envdoctor(tmp_path, CRASHING_CHECK, module="envdoctor.cli.check")
    plain, debugged = check(), check("--debug")
    assert "check-crashed" in plain.stdout
    assert plain.stderr == ""
    assert "in planted" in debugged.stderr
    assert debugged.stdout == plain.stdout


def test_the_jobs_own_debug_flag_is_not_envdoctors(tmp_path):
    done = run_with_fault(tmp_path, "envdoctor.run.checks", RAISE, "run", *JOB, "--debug")
    assert done.stdout == "ran\n"
    assert HINT in done.stderr


def test_debug_may_come_before_the_command():
    done = run("--debug", "explain", "-", stdin="KeyError: 'text'")
    assert done.returncode == 1, done.stderr
    assert "unexplained-failure" in done.stdout
