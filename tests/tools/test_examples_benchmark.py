"""The runner of the trial on public examples, on a repository of its own."""

import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from benchmarks import examples

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="the runner needs Python 3.11")

CLASH = "from transformers import Trainer, TrainingArguments\nTrainer(args=TrainingArguments(fp16=True, bf16=True))\n"
FILES = {
    "clash.py": CLASH,
    "listed.py": CLASH,
    "plain.py": "raise SystemExit('the example was run')\n",
    "README.md": "Run it:\n\n    python plain.py \\\n      --bf16\n",
}


def test_each_job_is_counted_by_its_outcome(tmp_path):
    clone = tmp_path / "clones" / "owner" / "name"
    clone.mkdir(parents=True)
    for name, text in FILES.items():
        (clone / name).write_text(text)
    for words in (["init", "-q"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "a"]):
        subprocess.run(["git", *words], cwd=clone, check=True)
    snapshot = examples.Snapshot(
        repository="owner/name",
        commit=examples.git(clone, "rev-parse", "HEAD").strip(),
        requires="",
        files=["*.py"],
        commands_in=["README.md"],
        true_errors=[examples.TrueError("two-precisions-chosen", ["listed.*"], "It has both.")],
    )
    for part in ("checkouts", "freezes"):
        (tmp_path / part).mkdir()
    (tmp_path / "freezes" / f"{snapshot.name}.txt").write_text("torch==2.3.1\ntransformers==4.42.4\n")

    jobs = examples.measure(snapshot, tmp_path, tmp_path / "clones")["jobs"]

    assert {name: examples.outcome(snapshot, name, result)[0] for name, result in jobs.items()} == {
        "clash.py": "False error",
        "listed.py": "True error",
        "plain.py": "Quiet",
        "command 1 in README.md": "Quiet",
    }
    assert jobs["command 1 in README.md"]["job"]["precision"] == "bf16"


def test_the_list_names_whole_commits():
    listed = Path(examples.__file__).with_suffix(".toml").read_bytes()
    snapshots = msgspec.toml.decode(listed, type=dict[str, list[examples.Snapshot]])["snapshot"]
    assert {len(snapshot.commit) for snapshot in snapshots} == {40}
