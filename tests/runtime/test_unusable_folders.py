"""A home, cache, working or temporary folder that is full, read-only or gone."""

from pathlib import Path

import platformdirs
import pytest

from envdoctor.runtime.cache import Cache
from tests.support.cli import only, problems, report, run, shell, statuses
from tests.support.stacks import JULY_2024, pins, stack

NO_ROOM = "the temporary folder is full or read-only; set TMPDIR to another"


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
    assert Cache.for_user(enabled=True).folder is None


def mounted(namespaces, options, *folders, then=""):
    """For `under`: small file systems that only this command sees. `then` runs once it has ended."""
    mounts = "".join(f"mount -t tmpfs -o {options} none '{folder}' && " for folder in folders)
    return [*namespaces, *shell(f'{mounts} "$@"; status=$?; {then or ":"}; exit $status')]


@pytest.mark.slow
@pytest.mark.parametrize("options", ["ro", "size=8k", "nr_inodes=4"])
def test_a_cache_that_is_read_only_or_full_only_costs_time(small, namespaces, options):
    small.cache.mkdir()
    leftovers = f"find '{small.cache}' -name '*.*' >&2"
    answer = report(
        *small.arguments, under=mounted(namespaces, options, small.cache, then=leftovers), XDG_CACHE_HOME=small.cache
    )
    assert (answer["verdict"], statuses(answer)) == ("ready", {"imports": "passed"})


@pytest.mark.slow
def test_with_no_temporary_folder_at_all_the_static_checks_stand(small, namespaces):
    small.venv.add("peft", "0.15.0", "torch>=99")
    frozen = 'for dir in /tmp /var/tmp /usr/tmp "$TMPDIR"; do [ ! -d $dir ] || mount --rbind -o ro $dir $dir; done'
    answer = report(*small.arguments, under=[*namespaces, *shell(f'{frozen}; cd /proc; "$@"')], TEMP=None, TMP=None)
    assert problems(answer) == {"unmet-requirement": "warning"}
    assert answer["unchecked"] == [f"imports not checked: {NO_ROOM}"]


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
