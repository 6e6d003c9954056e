"""On a machine with several file systems, a write is refused where the real job's would be, and nowhere else."""

import sys

import pytest

from tests.support.cli import shell
from tests.support.containment import attempt, details, open_folder
from tests.support.dry_runs import write
from tests.support.kernels import GROUP, USER

# The second listing runs after the dry run, in the same mounts.
MACHINE = f"""
set -e
mkdir home "odd, name: here" archive small
mount -t tmpfs -o mode=755,nosuid,nodev none home
mount -t tmpfs -o mode=777 none "odd, name: here"
mount -t tmpfs -o mode=777,ro none archive
mount -t tmpfs -o mode=777,size=4m none small
mkdir -p home/me/data home/me/runs home/other
mount -t tmpfs none home/me/data
echo old | tee home/me/notes home/me/data/rows home/me/locked home/other/theirs > /dev/null
head -c 2000000 /dev/zero > home/me/large
chmod 444 home/me/locked
chown -R {USER}:{GROUP} home/me
top=$PWD
list() {{ find "$top"/*/ /dev/shm/planted* -printf '%p %s %m %C@\\n' 2> /dev/null || true; }}
list > before
(cd home/me; "$@")
list > after
"""
JOB = """
import errno, json, shutil, sys
from envdoctor_probes.dryrun.containment.disk_space import free_bytes
top, *paths = sys.argv[1:]
def write(path):
    try:
        with open(path, "a") as file:
            file.write("new")
        return open(path).read()[-8:].split()
    except OSError as error:
        return errno.errorcode[error.errno]
result = {path: write(path if path[0] != "~" else top + path[1:]) for path in paths}
open(f"{top}/small/toy", "wb").write(bytes(2**20))
print("RESULT", json.dumps(result | {"free": [free_bytes(f"{top}/small/a/b"), shutil.disk_usage(f"{top}/small").free]}))
open(f"{top}/home/other/new", "w")
"""
WRITES = {
    "new": ["new"],
    "notes": ["old", "new"],
    "runs/new": ["new"],
    "data/rows": ["old", "new"],
    "~/odd, name: here/new": ["new"],
    "/dev/shm/planted": ["new"],
    "locked": "EACCES",
    "~/home/new": "EACCES",
    "~/home/other/theirs": "EACCES",
    "~/home/other/new": "EACCES",
    "~/archive/new": "EROFS",
}
OWN_MOUNTS = ["unshare", "--mount"]


@pytest.fixture(scope="module", params=["overlay", "landlock", "nothing"])
def run(request):
    with open_folder() as top:
        job = [sys.executable, write(top, "job.py", JOB), top, *WRITES]
        made = attempt(top, request.param, *job, user=True, before=[*OWN_MOUNTS, *shell(MACHINE)])
        assert made["result"], made["output"]
        yield made | {name: (top / name).read_text() for name in ("before", "after")}


@pytest.mark.parametrize("path", WRITES)
def test_a_write_ends_as_it_really_would(run, path):
    assert run["result"][path] == WRITES[path]


def test_no_file_system_changes(run):
    assert run["after"] == run["before"]


def test_a_real_refusal_is_the_jobs_own(run):
    assert run["failure"]["failure"]["exception"] == "PermissionError"
    assert run["failure"]["frames"][-1]["origin"] == "user"
    assert details(run, "files") == []


def test_free_space_is_that_of_the_real_file_system(run):
    assert run["result"]["free"] == [4 * 2**20] * 2


def test_a_refusal_that_only_the_overlay_causes_is_a_change():
    with open_folder() as top:
        job = ["sh", "-c", "echo new >> large"]
        made = attempt(top, "overlay", *job, user=True, before=[*OWN_MOUNTS, *shell(MACHINE)])
    assert made["status"] != 0
    assert details(made, "files") == [f"a write to {top}/home/me/large was refused, since no overlay covers it"]


def test_a_file_that_only_the_shadow_has_is_a_change():
    with open_folder() as top:
        made = attempt(top, "landlock", "sh", "-c", f"echo new > {top}/log; cat {top}/log")
    assert details(made, "files") == [f"{top}/log was written elsewhere, and a program may not have found it"]


@pytest.mark.parametrize("kernel", ["overlay", "landlock"])
def test_a_full_scratch_disk_is_not_the_jobs_fault(kernel):
    with open_folder() as top:
        small_disk = shell('mkdir job tmp; mount -t tmpfs -o size=8m none tmp; export TMPDIR=$PWD/tmp; cd job; "$@"')
        job = ["dd", "if=/dev/zero", "of=weights", "bs=1M", "count=16"]
        made = attempt(
            top, kernel, *job, user=True, before=[*OWN_MOUNTS, *shell('chmod 777 .; umask 0; "$@"'), *small_disk]
        )
    assert made["stopped"] == f"{top}/tmp is full. Set TMPDIR to a folder with more room"
    assert made["failure"] is None


def test_a_comparison_with_the_shadows_path_is_a_change(tmp_path):
    code = f"from pathlib import Path; Path({str(tmp_path)!r}).relative_to(Path.cwd())"
    made = attempt(tmp_path, "landlock", sys.executable, "-c", code)
    assert details(made, "files") == ["the working directory had another path"]


def test_a_scratch_folder_that_cannot_hold_an_overlays_layers():
    """A container's /tmp is itself an overlay."""
    script = """
        mkdir job tmp lower upper work; chmod 777 job upper
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none tmp || exit
        export TMPDIR=$PWD/tmp; cd job; "$@"
    """
    with open_folder() as top:
        job = ["sh", "-c", "echo RESULT 1 > out; cat out"]
        made = attempt(top, "overlay", *job, user=True, before=[*OWN_MOUNTS, *shell(script)])
        left = [*(top / "job").iterdir(), *(top / "upper").iterdir()]
    assert made["result"] == 1
    assert left == []
