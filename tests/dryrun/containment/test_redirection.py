"""Libraries that write from native code see their own writes, and leave real files and caches alone."""

import pytest

from tests.support.containment import JOBS, attempt, snapshot
from tests.support.stacks import stack

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["overlay", "landlock", "nothing"])
def run(request, tmp_path_factory):
    top, python = tmp_path_factory.mktemp("saves"), stack("datasets", "safetensors", "tokenizers")
    for name in ("job", "out", "cache"):
        (top / name).mkdir()
    (top / "out/last-week").write_text("real")
    before = snapshot(top)
    job = [python, JOBS / "saves.py", top / "out"]
    made = attempt(top / "job", request.param, *job, HF_HOME=top / "cache", HF_HUB_OFFLINE=1)
    return made | {"before": before, "after": snapshot(top)}


def test_each_library_reads_back_what_it_wrote(run):
    assert run["result"], run["output"]
    assert set(run["result"].values()) == {1}


def test_no_real_file_changes(run):
    assert run["after"] == run["before"]


def test_nothing_is_refused(run):
    assert [detail for kind, detail in run["changes"] if kind in ("files", "network")] == []
