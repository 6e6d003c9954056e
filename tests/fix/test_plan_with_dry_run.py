"""`envdoctor fix --with-dry-run`: the job's own failure leads to a plan, and its dry run in an overlay proves it."""

import pytest

from tests.support.cli import refusal, report, run
from tests.support.dry_runs import write
from tests.support.wheelhouse import FixSandbox, fingerprint

JOB = ("python", "job.py")


def library(body):
    return {"peft/__init__.py": f"def tune():\n    {body}\n"}


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """An environment whose peft fails for a reason that no rule knows."""
    sandbox = FixSandbox(tmp_path, monkeypatch)
    sandbox.install("peft 90.0", files=library("None + 1"))
    write(tmp_path / "job", "job.py", "import peft\npeft.tune()")
    monkeypatch.chdir(tmp_path / "job")
    monkeypatch.setenv("PATH", str(sandbox.venv.python.parent), prepend=":")
    return sandbox


def plan_of(sandbox, *launch):
    return report(*sandbox.arguments, "--with-dry-run", "--verify", launch=launch)["plan"]


@pytest.mark.parametrize("named_by", ["PATH", "a script"])
def test_the_job_runs_in_the_overlay_however_its_python_is_named(sandbox, named_by):
    sandbox.offer("peft 91.0", files=library("pass"))
    write(".", "job.sh", f"set -e\n'{sandbox.venv.python}' -u job.py")
    before = fingerprint(sandbox.venv.folder)
    plan = plan_of(sandbox, *(JOB if named_by == "PATH" else ("sh", "job.sh")))
    assert (plan["install"], plan["verified"], plan["remaining"]) == (["peft==91.0"], True, [])
    assert fingerprint(sandbox.venv.folder) == before


def test_the_conclusion_says_that_the_job_was_run(sandbox):
    sandbox.offer("peft 91.0", files=library("pass"))
    last_line = run(*sandbox.arguments, "--with-dry-run", "--verify", "--", *JOB).stdout.splitlines()[-1]
    assert last_line.startswith("verified: the plan passed the check in a temporary environment, where the dry run")


def test_a_plan_after_which_the_job_still_fails_is_not_verified(sandbox):
    sandbox.offer("peft 91.0", files=library("None + 2"))
    plan = plan_of(sandbox, *JOB)
    assert (plan["verified"], [found["id"] for found in plan["remaining"]]) == (False, ["unexplained-failure"])


def test_a_fault_in_the_jobs_own_code_changes_no_package(sandbox):
    sandbox.offer("peft 91.0", files=library("pass"))
    write(".", "job.py", "import peft\nlen(1)")
    plan = plan_of(sandbox, *JOB)
    assert (plan["install"], plan["verified"], plan["trials"]) == ([], False, 0)


def test_it_needs_a_command(sandbox):
    assert "needs the job's launch command" in refusal(*sandbox.arguments, "--with-dry-run")
