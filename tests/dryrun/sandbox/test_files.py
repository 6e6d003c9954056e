"""A job sees just what it would see without containment, and no real file changes."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.containment import JOBS, attempt, details, open_folder, result_in, snapshot
from tests.support.kernels import GROUP, OTHER_GROUP, USER

WRITES = [sys.executable, JOBS / "writes.py"]
ALL_WAYS = "python,native,shell"
# An overlay cannot copy up what another group owns while the job holds it open.
HELD_OPEN = {"python-fchmod", "native-fchmod", "shell-remove"}


def _run_really(ways, *folders):
    return result_in(subprocess.run([*WRITES, ways, *folders], capture_output=True, text=True, check=True).stdout)


@pytest.fixture(scope="module")
def really_seen(tmp_path_factory):
    _run_really("plant", folder := tmp_path_factory.mktemp("real"))
    return _run_really(ALL_WAYS, folder)["folders"][0]


@pytest.fixture(
    scope="module",
    params=[
        *("overlay as a user", "landlock as a user", "nothing"),
        *(
            pytest.param(kernel, marks=pytest.mark.slow)
            for kernel in ("overlay", "old-overlay", "landlock", "old-landlock", "seccomp-only")
        ),
    ],
)
def run(request):
    """A job that writes below its working directory, and by absolute paths to two other folders."""
    kernel, _, user = request.param.partition(" ")
    with open_folder() as top:
        folders = [top / "home/me/job/out", top / "scratch/users/me/odd, name:\\", top / "project/lab"]
        _run_really("plant", *folders)
        if user and not os.geteuid():  # the folders above these stay root's
            subprocess.run(["chown", "-Rh", f"{USER}:{GROUP}", top / "home/me", top / "scratch/users/me"], check=True)
            subprocess.run(["chown", "-Rh", f"{USER}:{OTHER_GROUP}", folders[2]], check=True)
            os.chown(folders[2], 0, OTHER_GROUP)
            folders[2].chmod(0o2775)
        before, ways = snapshot(top), "python" if kernel == "nothing" else ALL_WAYS
        made = attempt(folders[0].parent, kernel, *WRITES, ways, "out", *folders[1:], user=bool(user))
        assert made["status"] == 0, made["output"]
        made["refused"] = HELD_OPEN if request.param == "overlay as a user" else set()
        yield made | {"before": before, "after": snapshot(top), "is_user": bool(user)}


def test_no_real_file_changes(run):
    assert run["after"] == run["before"]


@pytest.mark.parametrize("position", range(3), ids=["relative", "absolute", "of a group"])
def test_the_job_sees_what_it_would_really_see(run, really_seen, position):
    seen = run["result"]["folders"][position]
    assert {act for act in seen if seen[act] != really_seen[act]} == (run["refused"] if position == 2 else set())


def test_only_refused_writes_are_changes(run):
    changes = details(run, "files")
    assert {act for detail in changes for act in re.findall(r"/project/lab/([\w-]+)", detail)} == run["refused"]
    assert bool(changes) == bool(run["refused"])


def test_the_job_keeps_its_user(run):
    assert run["result"]["user"] == ([USER, GROUP] if run["is_user"] else [os.getuid(), os.getgid()])


def test_only_a_run_without_containment_leaves_a_gap(run):
    assert len(run["gaps"]) == (run["containment"] == "none")


def test_landlock_refuses_a_write_that_gets_past_the_guard(tmp_path):
    """The guard leaves a path in /proc to the kernel."""
    (tmp_path / "job").mkdir()
    (tmp_path / "file").write_text("old")
    made = attempt(
        tmp_path / "job", "landlock", "sh", "-c", 'exec 3< "$0"; echo new > /proc/self/fd/3', tmp_path / "file"
    )
    assert "Permission denied" in made["output"]
    assert (tmp_path / "file").read_text() == "old"
