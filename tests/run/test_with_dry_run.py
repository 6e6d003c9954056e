"""`envdoctor run --with-dry-run`."""

import os
import signal
import subprocess

import pytest

from envdoctor.model.errors import EnvdoctorError
from envdoctor.pipeline.request import Request
from envdoctor.run.checks import check_before
from tests.support.cli import COMMAND, processes_with, refusal, run
from tests.support.dry_runs import write

PRELUDE = "import os, time\nis_dry = 'ENVDOCTOR_DRY_RUN' in os.environ\n"


@pytest.fixture
def job(venv, tmp_path):
    """Writes a job, and returns the end of envdoctor's command line for it."""
    venv.add_torch("2.6.0+cpu")

    def job(code):
        write(tmp_path / "job", "job.py", PRELUDE + code)
        return ["--", str(venv.python), "job.py"]

    return job


def test_a_job_that_fails_is_refused(job, tmp_path):
    done = run("run", "--with-dry-run", *job("print('started')\nlen(1)"), cwd=tmp_path / "job")
    assert (done.returncode, done.stdout) == (125, "")
    assert "job.py:4 in <module>: len(1)" in done.stderr


def test_a_job_that_passes_runs_once_for_real_and_its_failure_is_explained(job, tmp_path):
    done = run("run", "--with-dry-run", *job("print(is_dry)\nis_dry or len(1)"), cwd=tmp_path / "job")
    assert (done.returncode, done.stdout) == (1, "False\n")
    assert "The dry run reached the job's end" in done.stderr
    assert "[unexplained-failure]" in done.stderr


def test_a_timeout_shows_the_stack_and_does_not_stop_the_job(job, tmp_path):
    launch = job("time.sleep(600 if is_dry else 0)\nprint('real')")
    done = run("run", "--with-dry-run", "--timeout", 6, *launch, cwd=tmp_path / "job")
    assert (done.returncode, done.stdout) == (0, "real\n")
    assert "at job.py:3 in <module>" in done.stderr


def test_without_containment_the_usual_check_decides(job, tmp_path, monkeypatch):
    def refuse(**_):
        raise EnvdoctorError("nothing can contain it")

    monkeypatch.setattr("envdoctor.dryrun.flow.choose_containment", refuse)
    command = tuple(job("len(1)")[1:])
    monkeypatch.chdir(tmp_path / "job")
    report, doubt = check_before(Request(command=command, dry_run=True, no_probes=True, timeout=60), lambda _: None)
    assert (report.verdict, report.dry_run, doubt) == ("incomplete", None, None)
    assert report.unchecked[0] == "There was no dry run: nothing can contain it"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_dry_run_leaves_nothing_and_starts_nothing(job, tmp_path, number):
    (temporary := tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [*COMMAND, "run", "--with-dry-run", "--show-output", *job("print('up')\ntime.sleep(600 if is_dry else 0)")],
        cwd=tmp_path / "job",
        env=os.environ | {"TMPDIR": str(temporary), "MARKER": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell job ignores it
    ) as process:
        assert b"up\n" in process.stderr
        process.send_signal(number)
        assert (process.wait(), process.stdout.read()) == (128 + number, b"")
    assert (processes_with(temporary), list(temporary.iterdir())) == ([], [])


@pytest.mark.parametrize("option", ["--show-output", "--uncontained"])
def test_a_dry_runs_options_need_a_dry_run(option):
    assert "add --with-dry-run" in refusal("run", option, "--", "true")
