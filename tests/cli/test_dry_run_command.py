"""The ways to ask for a dry run: its command, `report --with-dry-run`, `envdoctor.dry_run`, and the hint of `check`."""

import os
import shlex

import pytest

import envdoctor
from tests.support.cli import problems, refusal, report, run
from tests.support.dry_runs import write

HINT = "`envdoctor dry-run`"


@pytest.fixture
def launch(venv, tmp_path, monkeypatch):
    venv.add_torch("2.6.0+cpu")
    write(tmp_path / "job", "job.py", "print('started')\nopen('ran', 'w').close()\nlen('Ada Quill, Elm Street', 1)")
    monkeypatch.chdir(tmp_path / "job")
    return [str(venv.python), "job.py"]


def test_check_points_to_the_dry_run_and_runs_nothing(launch, tmp_path):
    *_, hint, verdict = run("--no-probes", "--", *launch).stdout.splitlines()
    assert hint.startswith(HINT)
    assert verdict.endswith("your code and data were not run.")
    assert not (tmp_path / "job" / "ran").exists()


def test_a_paste_has_no_such_hint(launch):
    assert HINT not in run("--from", "-", "--", *launch, stdin="torch==2.6.0").stdout


def test_a_bug_report_has_the_dry_run_without_the_jobs_data(launch):
    done = run("report", "--with-dry-run", "--", *launch)
    assert done.returncode == 1
    assert "**Dry run**: stopped at start-up" in done.stdout
    assert "job.py:3" in done.stdout
    assert "Quill" not in done.stdout


def test_an_ignored_failure_is_not_a_pass(launch):
    answer = report("dry-run", "--ignore", "unexplained-failure", launch=launch)
    assert problems(answer) == {}
    assert "The job failed in the dry run, and its finding is ignored" in answer["unchecked"]


@pytest.mark.parametrize("spell", [list, shlex.join])
def test_the_python_function(launch, capsys, spell):
    answer = envdoctor.dry_run(spell(launch), show_output=True)
    assert (answer.verdict, answer.dry_run.completed) == ("broken", False)
    assert "Dry run    stopped" in str(answer)
    assert "started\n" in capsys.readouterr().err


def test_the_python_function_needs_a_command():
    with pytest.raises(envdoctor.EnvdoctorError, match="needs the job's launch command"):
        envdoctor.dry_run([])


@pytest.mark.slow
def test_an_input_that_never_ends_is_given_up(launch):
    os.mkfifo("config.yaml")
    assert "gave up after --timeout 1" in refusal("dry-run", "--timeout", 1, "--job", "config.yaml", "--", *launch)
