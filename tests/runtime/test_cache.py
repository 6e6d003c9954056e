"""A cached value is computed once, and holds until a file that it was computed from really changes."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from envdoctor.runtime.cache import Cache
from envdoctor.runtime.lock import single_flight
from envdoctor.runtime.snapshot import Snapshot, file_identity
from tests.support.edits import edit_in_place, next_tick


def test_tasks_that_start_together_compute_a_value_once(tmp_path):
    runs = []

    def compute():
        runs.append(1)
        time.sleep(0.3)
        return 42, []

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: Cache(tmp_path).get_or_compute("topic", "key", int, compute), range(8)))
    assert answers == [42] * 8
    assert runs == [1]


def test_a_holder_that_hangs_is_waited_for_only_until_the_deadline(tmp_path):
    waited = []
    with single_flight(tmp_path / "lock", time.monotonic() + 60, lambda: waited.append("first")):
        with single_flight(tmp_path / "lock", time.monotonic() + 0.3, lambda: waited.append("second")):
            pass
        assert waited == ["second"]
        assert (tmp_path / "lock").exists()
    assert not (tmp_path / "lock").exists()


@pytest.fixture
def linked(tmp_path):
    (tmp_path / "file").write_text("content")
    os.link(tmp_path / "file", tmp_path / "first")
    next_tick()
    return tmp_path / "file"


def test_a_cached_value_outlives_a_new_hard_link(linked, tmp_path):
    runs = []

    def compute():
        runs.append(1)
        return len(runs), [linked]

    def ask():
        return Cache(tmp_path / "cache").get_or_compute("topic", "key", int, compute)

    assert ask() == 1
    os.link(linked, tmp_path / "second")
    assert ask() == 1
    edit_in_place(linked)
    assert ask() == 2


@pytest.mark.parametrize("change", [lambda path: path.chmod(0o200), os.unlink, edit_in_place])
def test_a_change_to_a_linked_file_is_noticed(linked, change):
    snapshot = Snapshot.capture([linked])
    assert snapshot.revalidate() is snapshot
    change(linked)
    assert snapshot.revalidate() is None


def test_envdoctors_own_files_may_be_linked_elsewhere_and_not_replaced(linked, tmp_path):
    before = file_identity(str(linked))
    os.link(linked, tmp_path / "second")
    assert file_identity(str(linked)) == before
    shutil.copy2(linked, tmp_path / "copy").replace(linked)
    assert file_identity(str(linked)) != before
