"""`envdoctor diff`: which facts differ, and which differences change a finding."""

import json

import pytest

from envdoctor.diff.comparable import DiffInput
from envdoctor.diff.differences import compare
from tests.support.cli import Venv, refusal, report, run, settings
from tests.support.jobs import environment_in

HALF = settings(precision="fp16", weights_dtype="fp16", peft="lora")


def node(driver="550.54.15", memory=515_000, **more):
    """Returns the JSON report of a GPU node."""
    gpus = [{"name": "NVIDIA L4", "compute_capability": "8.9", "memory_mib": 23034}]
    environment = {"driver": driver, "host_memory_mib": memory, "gpus": gpus, "packages": {"torch": "2.3.1+cu121"}}
    return json.dumps({"schema": 1, "environment": environment | more})


def compare_texts(*texts, check=lambda _: []):
    return compare({str(i): DiffInput(*environment_in([(text, "")])) for i, text in enumerate(texts)}, check)


def write_inputs(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text)
    return [folder / f"{name}.txt" for name in texts]


def test_the_difference_that_changes_a_finding_comes_first(tmp_path):
    noise = "\n".join(f"lib{number}==1.{{0}}" for number in range(40))
    inputs = write_inputs(
        tmp_path,
        mine=f"{noise.format(0)}\npeft==0.12.0\nPython: 3.9",
        yours=f"{noise.format(1)}\npeft==0.11.1\nPython: 3.12",
    )
    answer = report("diff", *inputs, *HALF)
    first, *rest = answer["differences"]
    assert (answer["status"], first["fact"], len(rest)) == (1, "peft", 41)
    assert first["values"] == [{"value": "0.12.0", "inputs": ["mine"]}, {"value": "0.11.1", "inputs": ["yours"]}]
    assert [first["findings"][0][key] for key in ("id", "severity", "inputs")] == [
        "fp16-adapter-gradients",
        "error",
        ["yours"],
    ]
    assert [difference["fact"] for difference in rest if difference["findings"]] == []


@pytest.mark.parametrize(
    ("one", "other", "facts"),
    [
        ("peft==0.4.0\nDriver: 535.54.03", "peft==0.4.0\ntrl==0.7.0\nGPU: T4", []),
        ("peft 0.4, python 3.10, torch==2.1.0", "peft==0.4.2\nPython: 3.10.12\ntorch==2.1.0+cu121", []),
        ("trl @ git+https://example.org/trl", "trl==0.7.0", []),
        ("GPU: RTX 3090", "GPU: NVIDIA GeForce RTX 3090", []),
        ("GPU: RTX 3090", "GPU: RTX 3090 Ti", ["GPU"]),
        ("Python: 3.1", "Python: 3.10.2", ["Python"]),
        ("torch==2.1.0+cpu", "torch==2.1.0+cu121", ["torch build", "torch"]),
        (node(), node(memory=515_003), []),
        (node(), node(memory=257_000), ["host memory (MiB)"]),
        (node(packages_complete=True), "peft==0.4.0", ["peft"]),
        (node(variables={}), node(variables={"NCCL_P2P_DISABLE": "1"}), ["NCCL_P2P_DISABLE"]),
        ("Job: peft=lora (from a)", "Job: peft=dora resume=true (from b)", ["job peft"]),
    ],
)
def test_only_what_is_known_to_differ(one, other, facts):
    comparison = compare_texts(one, other)
    assert [difference.fact for difference in comparison.differences] == facts
    assert len(comparison.groups) == (2 if facts else 1)


def test_the_odd_one_out_is_named(tmp_path):
    inputs = write_inputs(
        tmp_path, **{f"node{i:02}": node("470.57.02" if i == 7 else "550.54.15", 515_000 + i) for i in range(64)}
    )
    text = run("diff", *inputs).stdout
    assert "node07: driver 470.57.02, the other 63: 550.54.15\n  error    on node07: " in text
    assert text.endswith("1 difference; 1 changes a finding.\n")
    markdown = run("diff", *inputs, "--format", "markdown").stdout
    assert "- node07: driver 470.57.02, the other 63: 550.54.15\n  - **error** on node07" in markdown
    same = run("diff", *inputs[:7])
    assert same.returncode == 0
    assert same.stdout.startswith("No difference")


def test_each_distinct_environment_is_checked_once():
    checked = []
    texts = [node("535.54.03" if i % 100 == 0 else "550.54.15", 515_000 + i) for i in range(300)]
    comparison = compare_texts(*texts, check=lambda diff_input: checked.append(diff_input) or [])
    assert len(checked) == 2
    assert [len(group) for group in comparison.groups] == [297, 3]


def test_interpreters_and_folders(tmp_path):
    old, new = Venv(tmp_path / "old"), Venv(tmp_path / "new")
    old.add_torch("2.3.1+cpu").add("peft", "0.11.1")
    new.add_torch("2.3.1+cpu").add("peft", "0.12.0")
    answer = report("diff", old.folder, new.python, *HALF)
    (difference,) = answer["differences"]
    assert (difference["fact"], difference["findings"][0]["id"]) == ("peft", "fp16-adapter-gradients")
    assert list(difference) == ["fact", "values", "findings"]
    saved = run("report", "--python", old.python, "--no-probes").stdout
    assert report("diff", old.folder, "-", stdin=saved)["differences"] == []


def test_a_fault_that_no_version_shows(tmp_path):
    unmet = [{"package": "torch", "needs": "sympy", "specifier": "", "in_training_stack": True}]
    inputs = write_inputs(tmp_path, a=node(interpreter="/a"), b=node(interpreter="/b", unmet_requirements=unmet))
    (difference,) = report("diff", *inputs)["differences"]
    assert (difference["fact"], difference["findings"][0]["inputs"]) == ("unmet-requirement", ["b"])


def test_an_executable_paste_is_read_and_never_run(tmp_path):
    one, other = write_inputs(tmp_path, a=f"#!/bin/sh\ntouch {tmp_path}/ran\npeft==0.4.0", b="peft==0.4.0")
    one.chmod(0o755)
    assert run("diff", one, other).returncode == 0
    assert not (tmp_path / "ran").exists()


def test_bad_inputs(tmp_path):
    (one,) = write_inputs(tmp_path, a="peft==0.4.0")
    assert "at least two" in refusal("diff", one)
    assert "No such file" in refusal("diff", one, tmp_path / "gone.json")
    assert "not an executable or an environment's folder" in refusal("diff", one, tmp_path)
