"""The maintainers' tools that measure real fine-tunes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tools.boundary import boundary

REPOSITORY = Path(__file__).parents[2]
JULY_2024 = {"torch": "2.3.1", "transformers": "4.42.4", "peft": "0.11.1", "accelerate": "0.31.0"}
NO_TRAIN = "accelerate/optimizer.py\nAttributeError: 'AdamW' object has no attribute 'train'"


def tool(name, *arguments, **variables):
    command = [sys.executable, "-m", f"tools.{name}", *map(str, arguments)]
    return subprocess.run(command, cwd=REPOSITORY, env={**os.environ, **variables}, capture_output=True, text=True)


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 40), st.integers(0, 40), st.sets(st.integers(0, 80)), st.booleans())
def test_bisecting_finds_the_installable_neighbours_of_a_change(before, after, refused, old_works):
    tried = []

    def works(version):
        tried.append(int(version))
        return None if int(version) in refused else (int(version) < before) == old_works

    old = [str(number) for number in range(before) if number not in refused]
    new = [str(number) for number in range(before, before + after) if number not in refused]
    assert boundary([str(number) for number in range(before + after)], works) == (
        (old[-1], new[0]) if old and new else None
    )
    assert len(tried) == len(set(tried))
    assert len(set(tried) - refused) <= 2 + (before + after).bit_length()


def test_the_audit_lists_misses_and_false_alarms(tmp_path):
    broken = {**JULY_2024, "transformers": "4.45.2"}
    cases = {
        "fine": (JULY_2024, ""),
        "alarm": (broken, ""),
        "foreseen": (broken, NO_TRAIN),
        "silent": (JULY_2024, NO_TRAIN),
        "wrong-culprit": (broken, "ImportError: pyarrow"),
    }
    with (tmp_path / "rows.jsonl").open("w") as file:
        for name, (packages, log) in cases.items():
            row = {"id": name, "python": "3.11", "packages": packages, "works": not log, "stage": "train", "log": log}
            print(json.dumps(row), file=file)
    *listed, shares = tool("audit", tmp_path / "rows.jsonl").stdout.splitlines()
    assert [line.partition(" transformers==")[0] for line in listed] == [
        "false alarm: alarm",
        "missed: silent",
        "missed: wrong-culprit",
    ]
    assert shares == "foreseen 1/3 (33.3%) of the broken; left alone 1/2 (50.0%) of the working"


def test_the_audit_refuses_a_file_of_something_else():
    done = tool("audit", "README.md")
    assert done.returncode == 2
    assert "cannot read the results" in done.stderr


@pytest.mark.slow
def test_bisecting_real_fine_tunes_and_resuming(tmp_path):
    results, scratch = tmp_path / "rows.jsonl", tmp_path / "scratch"
    scratch.mkdir()
    arguments = [results, "accelerate>=0.33,<=0.34", "transformers==4.45.2", "peft==0.12.0", "--day", "2024-10-10"]
    for _ in range(2):
        assert "between accelerate 0.33.0 and 0.34.0" in tool("boundary", *arguments, TMPDIR=str(scratch)).stdout
        old, new = rows(results)
    assert (old["works"], old["stage"], new["works"], new["stage"]) == (False, "train", True, "done")
    assert "'AdamW' object has no attribute 'train'" in old["log"]
    assert str(scratch) not in old["log"]
    assert not list(scratch.glob("envdoctor-*"))
    assert tool("audit", results).stdout.startswith("foreseen 1/1 (100.0%) of the broken; left alone 1/1")


@pytest.mark.slow
def test_a_longer_draw_continues_a_shorter_one(tmp_path):
    results = tmp_path / "rows.jsonl"
    for count in 1, 2:
        assert tool("draw", results, "--seed", 7, "--rows", count, "--until", "2025-01-01").returncode == 0
        assert len(rows(results)) == count
    for row in rows(results):
        assert row["packages"].keys() >= {"torch", "transformers", "peft", "datasets"}
