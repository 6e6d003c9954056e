"""Streams, folders and a home that are closed, full, read-only or gone."""

import os
import subprocess
from pathlib import Path

import platformdirs
import pytest

from envdoctor.runtime.cache import Cache
from tests.support.cli import COMMAND, only, problems, refusal, report, run, shell, statuses
from tests.support.stacks import JULY_2024, pins, stack

BROKEN = "peft==0.17.1\ntransformers==5.0.0\n"
NO_ROOM = "the temporary folder is full or read-only; set TMPDIR to another"


@pytest.fixture
def paste(tmp_path):
    (tmp_path / "paste").write_text(BROKEN)
    (tmp_path / "other").write_text("peft==0.18.0\n")
    return tmp_path / "paste"


@pytest.mark.parametrize("arguments", [["--from", "paste"], ["diff", "paste", "other"]])
def test_a_closed_pipe_is_no_finding(paste, arguments):
    theirs, ours = os.pipe()
    os.close(theirs)
    variables = {**os.environ, "PYTHONUNBUFFERED": "1" * (arguments[0] == "diff")}  # so that Typer meets it first
    done = subprocess.run([*COMMAND, *arguments], stdout=ours, stderr=subprocess.PIPE, cwd=paste.parent, env=variables)
    os.close(ours)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")
def test_output_to_a_full_disk(paste):
    said = refusal("--from", paste, under=shell('"$@" >/dev/full'))
    assert said == "envdoctor: cannot write the output: No space left on device\n"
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
    assert (done.returncode, done.stderr, "RuntimeError: no good" in done.stdout) == (1, "", True)
    done = run("explain", "-", stdin="RuntimeError: no \N{SNOWMAN} here", **locale)
    assert (done.returncode, done.stderr, r"no \u2603 here" in done.stdout) == (1, "", True)


def test_a_working_directory_that_was_deleted(small):
    (small.folder / "gone").mkdir()
    there = {"cwd": small.folder / "gone", "under": shell('rmdir "$PWD"; "$@"'), "LD_LIBRARY_PATH": ":lib"}
    answer = report(*small.arguments, **there)
    assert (statuses(answer), answer["environment"]["crashes"]) == ({"imports": "passed"}, [])
    (small.folder / "gone").mkdir()
    done = run("--python", small.venv.python, "--no-probes", "--", "uv", "run", "python", "train.py", **there)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_a_user_without_a_home_or_a_name(small, namespaces):
    (small.folder / "work").mkdir()
    nameless = [
        *namespaces,
        *shell('mount --bind /dev/null /etc/passwd && mount --bind /dev/null /etc/nsswitch.conf && "$@"'),
    ]
    unset = dict.fromkeys(["HOME", "USER", "LOGNAME", "XDG_CACHE_HOME", "HF_HOME"])
    assert statuses(report(*small.arguments, under=nameless, cwd=small.folder / "work", **unset)) == {
        "imports": "passed"
    }
    assert list((small.folder / "work").iterdir()) == []


def test_the_cache_is_never_below_the_working_directory(monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: Path("~/.cache", name))  # as old releases answer
    assert Cache.of_user(True).folder is None


def mounted(namespaces, options, *folders, then=""):
    """For `under`: small file systems that only this command sees. `then` runs once it has ended."""
    mounts = "".join(f"mount -t tmpfs -o {options} none '{folder}' && " for folder in folders)
    return [*namespaces, *shell(f'{mounts} "$@"; status=$?; {then or ":"}; exit $status')]


@pytest.mark.slow
@pytest.mark.parametrize("options", ["ro", "size=8k", "nr_inodes=4"])
def test_a_cache_that_is_read_only_or_full_only_costs_time(small, namespaces, options):
    small.cache.mkdir()
    drafts = f"find '{small.cache}' -name '*.*' >&2"
    answer = report(
        *small.arguments, under=mounted(namespaces, options, small.cache, then=drafts), XDG_CACHE_HOME=small.cache
    )
    assert (answer["verdict"], statuses(answer)) == ("ready", {"imports": "passed"})


@pytest.mark.slow
def test_with_no_temporary_folder_at_all_the_static_checks_stand(small, namespaces):
    small.venv.add("peft", "0.15.0", "torch>=99")
    frozen = 'for each in /tmp /var/tmp /usr/tmp "$TMPDIR"; do [ ! -d $each ] || mount --rbind -o ro $each $each; done'
    answer = report(*small.arguments, under=[*namespaces, *shell(f'{frozen}; cd /proc; "$@"')], TEMP=None, TMP=None)
    assert (problems(answer), answer["unchecked"]) == (
        {"unmet-requirement": "warning"},
        [f"imports not checked: {NO_ROOM}"],
    )


@pytest.mark.parametrize(
    ("options", "code"),
    [
        pytest.param("nr_inodes=2", "", marks=pytest.mark.slow),
        pytest.param("size=64k", "open('weights', 'wb').write(bytes(2**20))", marks=pytest.mark.slow),
        ("size=64k", "raise RuntimeError('PytorchStreamWriter failed writing file data/0')"),
    ],
)
def test_a_full_temporary_folder_is_no_fault_of_the_stack(small, namespaces, options, code):
    (small.torch / "ops.py").write_text(code)
    under = mounted(namespaces, options, small.scratch, then=f"ls -A '{small.scratch}' >&2")
    answer = report(*small.arguments, under=under)
    assert answer["unchecked"] == [f"imports not checked: {NO_ROOM}"]
    assert problems(answer).keys() <= {"scratch-space-low"}


def test_no_space_elsewhere_is_a_failure(small):
    small.log.with_suffix(".fail").write_text("cannot write to /dev/shm: No space left on device")
    assert small.check().status == "failed"


@pytest.mark.slow
@pytest.mark.parametrize("size", ["16k", "256k", "2m"])
def test_real_probes_in_a_small_temporary_folder_do_not_fail(tmp_path, namespaces, size):
    under = mounted(namespaces, f"size={size}", tmp_path, then=f"ls -A '{tmp_path}' >&2")
    python = stack(*pins(*JULY_2024.split()))
    answer = report("--python", python, "--no-cache", *only("checkpoint"), under=under, TMPDIR=tmp_path)
    assert problems(answer).keys() == {"scratch-space-low"}
    assert set(statuses(answer).values()) <= {"passed", "skipped"}
