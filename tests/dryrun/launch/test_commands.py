"""The forms that a launch command may take, and those that cannot be started."""

import sys

import pytest

from envdoctor.dryrun.launch.command import prepare_command
from envdoctor.model.errors import EnvdoctorError
from tests.support.dry_runs import write
from tests.support.launches import attempt, said


@pytest.mark.parametrize(
    "words",
    [
        ["say.py", "hook"],
        ["python", "-m", "say", "hook"],
        ["python", "-uI", "-W", "ignore", "-S", "say.py", "hook"],
        ["PYTHONPATH=src", "python", "say.py", "hook"],
        ["cd . && PYTHONPATH=src python say.py hook"],
        ["job.sh"],
    ],
    ids=" ".join,
)
def test_the_command_runs_with_the_hook(tmp_path, words):
    write(tmp_path, "job.sh", "python say.py hook\n")
    assert said(attempt(tmp_path, *words), "hook") == ["True"]


def test_a_python_that_ignores_its_variables_still_ignores_the_jobs_pythonpath(tmp_path):
    code = "import sys; print('@path', any(entry.endswith('/src') for entry in sys.path), sys.argv[1:])"
    done = attempt(tmp_path, sys.executable, "-Ec", code, "-I", PYTHONPATH=str(tmp_path / "src"))
    assert said(done, "path") == ["False ['-I']"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pyhton", "There is no command 'pyhton' on PATH"),
        ("train.py", "There is no file train.py"),
        ("./run", "There is no file ./run"),
        ("mocks", "mocks is a folder"),
        ("notes.txt", "notes.txt is not executable"),
    ],
)
def test_a_command_that_cannot_start_is_refused(tmp_path, command, message):
    write(tmp_path, "notes.txt", "to do")
    with pytest.raises(EnvdoctorError, match=message):
        attempt(tmp_path, command)


def test_a_temporary_folder_that_cannot_hold_the_stand_ins_is_refused(tmp_path):
    (folder := tmp_path / "a b").mkdir()
    with pytest.raises(EnvdoctorError, match="Set TMPDIR"):
        prepare_command(["true"], folder, None)
