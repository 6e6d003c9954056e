"""`datasets`' map and filter: a bad row is found, and slow preprocessing sees an even sample."""

import pytest

from tests.support.cli import finding, problems
from tests.support.dry_runs import changes, dry_run, write
from tests.support.stacks import stack

SETUP = """\
import time
from datasets import Dataset
data = Dataset.from_dict({"text": [None if at == 4321 else str(at) for at in range(5000)]})
"""


@pytest.fixture(scope="module", params=["datasets", pytest.param("datasets==2.19.2", marks=pytest.mark.slow)])
def python(request):
    return stack(request.param)


def run_job(folder, python, code, options=()):
    write(folder, "train.py", SETUP + code)
    return dry_run(folder, "python", "train.py", python=python, options=options)


@pytest.mark.parametrize(
    "call",
    [
        'map(lambda rows: {"size": [len(text) for text in rows["text"]]}, batched=True, num_proc=4)',
        pytest.param('map(lambda row: {"size": len(row["text"])})', marks=pytest.mark.slow),
        pytest.param('filter(lambda row: len(row["text"]))', marks=pytest.mark.slow),
    ],
)
def test_a_bad_row_is_reported_by_its_index(tmp_path, python, call):
    answer = run_job(tmp_path, python, f"data.{call}")
    assert (
        "the row at index 4321 of the Dataset of 5,000 rows, counted from 0" in finding(answer, "bad-row")["evidence"]
    )


@pytest.mark.slow
def test_a_fault_in_all_rows_is_blamed_on_none(tmp_path, python):
    answer = run_job(tmp_path, python, 'data.map(lambda row: {"size": len(row["body"])})')
    assert problems(answer) == {"unexplained-failure": "error"}


@pytest.mark.slow
def test_slow_preprocessing_sees_an_even_sample_and_keeps_the_length(tmp_path, python):
    code = """\
mapped = data.map(lambda row: time.sleep(0.02) or row)
assert (len(mapped), mapped[0]["text"], mapped[-1]["text"]) == (5000, "0", "4999")
"""
    answer = run_job(tmp_path, python, code, options=["--timeout", "60"])
    assert answer["dry_run"]["completed"]
    assert changes(answer, "rows")[0].endswith("of 5,000 rows, evenly spread")
