"""Probes are paid for once, and again after any change that could alter their result."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import envdoctor
from envdoctor.runtime.cache import Cache
from tests.support.cli import report, run, wait_until
from tests.support.stacks import torch_environment

RULE = """\
schema = 1
title = "Ours"
severity = "info"
basis = "reported"
explanation = "A rule of the site."
sources = ["https://example.org/rule"]
when = { packages = { nothing = ">=1" } }
fix = [{ summary = "Remove it", remove = ["nothing"] }]
example = [{ fires = true, packages = { nothing = "1" } }, { fires = false, packages = { nothing = "0" } }]
"""


def edit_unseen(path):
    """Keeps the size and the modification time, as a layer of an image may."""
    before = path.stat()
    path.write_text(path.read_text().replace("1", "2"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def entries():
    return list(Cache.for_user(enabled=True).folder.glob("probes/*/*"))


def test_a_pass_is_shown_as_cached_and_can_be_bypassed(small):
    assert "(cached)" not in run(*small.arguments).stdout
    text = run(*small.arguments).stdout
    assert "passed   imports     cpu    cached" in text
    assert "1 probe passed on the CPU (cached)" in text
    assert report(*small.arguments)["probes"][0]["cached"]
    assert small.runs == 1
    assert not small.check(no_cache=True).cached
    assert small.runs == 2


def test_every_change_that_could_matter_runs_the_probe_again(small, monkeypatch):
    site, libraries = small.venv.site, small.folder / "libraries"
    libraries.mkdir()
    changes = {
        "an edited module": lambda: edit_unseen(small.torch / "ops.py"),
        "edited data": lambda: edit_unseen(small.torch / "table.json"),
        "an edited editable install": lambda: edit_unseen(small.checkout / "helper.py"),
        "a new module in a package": lambda: (small.torch / "extra.py").touch(),
        "a module that shadows": lambda: (site / "helper.py").touch(),
        "a new package": lambda: small.venv.add("einops", "0.8.0"),
        "a new sitecustomize": lambda: (site / "sitecustomize.py").write_text("1\n"),
        "an edited sitecustomize": lambda: edit_unseen(site / "sitecustomize.py"),
        "a new path file": lambda: (site / "hook.pth").write_text("import os; 1\n"),
        "an edited path file": lambda: edit_unseen(site / "hook.pth"),
        "PYTHONPATH": lambda: monkeypatch.setenv("PYTHONPATH", str(small.checkout)),
        "LD_LIBRARY_PATH": lambda: monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries)),
        "a new library": lambda: (libraries / "libcudnn.so.9").touch(),
        "NCCL's settings": lambda: monkeypatch.setenv("NCCL_ALGO", "Ring"),
        "CUDA's settings": lambda: monkeypatch.setenv("CUDA_MODULE_LOADING", "EAGER"),
    }
    assert not small.check().cached
    for name, change in changes.items():
        assert small.check().cached, f"before {name}"
        change()
        assert not small.check().cached, name
    assert small.runs == 1 + len(changes)


def test_the_job_its_model_and_the_rules_count(small):
    model, rules = small.folder / "model", small.folder / "rules"
    for folder in (model, rules):
        folder.mkdir()
    (model / "config.json").write_text('{"model_type": "llama", "hidden_size": 128}')
    (rules / "ours.toml").write_text(RULE)
    for options in ({}, {"set": {"precision": "bf16"}}, {"rules": rules}, {"job": model}):
        assert [small.check(**options).cached for _ in range(2)] == [False, True]
    edit_unseen(model / "config.json")
    assert not small.check(job=model).cached


def test_for_the_imports_the_driver_and_gpu_model_count_and_which_gpu_does_not(small, machine, monkeypatch):
    small.make_cuda_build()
    a100, h100 = "NVIDIA A100,8,0,40960,0,0", "NVIDIA H100,9,0,81920,0,0"

    def cached(gpu, visible, driver):
        monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
        machine(gpu, gpu, driver=driver)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return small.check().cached

    assert [cached(a100, "0", "550.54.15"), cached(a100, "1", "550.54.15")] == [False, True]
    assert [cached(h100, "0", "550.54.15"), cached(a100, "0", "535.104.05")] == [False, False]


def test_what_differs_from_one_job_to_the_next_does_not_count(small, monkeypatch):
    small.check()
    for name in ("SLURM_JOB_ID", "SLURM_PROCID", "RANK", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "WANDB_RUN_ID"):
        monkeypatch.setenv(name, "7")
    (small.checkout / "slurm-7.out").touch()
    monkeypatch.chdir(small.folder)
    assert small.check().cached


@pytest.mark.parametrize(("error", "status"), [("no good", "failed"), ("CUDA error: out of memory", "skipped")])
def test_a_failure_or_a_busy_gpu_is_not_cached(small, error, status):
    small.log.with_suffix(".fail").write_text(error)
    assert small.check().status == status
    small.log.with_suffix(".fail").unlink()
    assert small.check().status == "passed"
    assert small.runs == (3 if status == "failed" else 2)  # a failure is tried twice


def test_a_file_that_changes_during_the_run_prevents_caching(small):
    # The size must change: Python trusts the old bytecode of a file that keeps its size within the same second.
    small.on_import("import pathlib\nif helper.SIZE == 1: pathlib.Path(helper.__file__).write_text('SIZE = 2222')\n")
    assert [small.check().cached for _ in range(3)] == [False, False, True]


def test_a_damaged_or_unwritable_cache_only_costs_time(small, monkeypatch):
    before = set(entries())
    small.check()
    (entry,) = set(entries()) - before
    whole = entry.read_bytes()
    entry.with_suffix(".draft").write_bytes(whole[:100])  # as a kill in mid-write leaves it
    for damaged in (b"", whole[: len(whole) // 2], b"\xc1" * 9):
        entry.write_bytes(damaged)
        assert [small.check().cached for _ in range(2)] == [False, True]
    monkeypatch.setenv("XDG_CACHE_HOME", str(small.log))  # a file
    assert small.check().status == "passed"
    assert not small.check().cached


def test_tasks_wait_for_one_run_and_one_takes_over_from_a_killed_holder(small):
    small.log.with_suffix(".hold").touch()
    holder = small.start()
    wait_until(lambda: small.runs == 1)
    waiting = [small.start() for _ in range(3)]
    wait_until(lambda: all(map(has_the_lock_open, waiting)))
    holder.send_signal(signal.SIGKILL)
    wait_until(lambda: small.runs == 2)
    small.log.with_suffix(".hold").unlink()
    outputs = [task.communicate()[0] for task in (holder, *waiting)][1:]
    assert [task.returncode for task in waiting] == [0, 0, 0]
    assert sorted(output.count("(cached)") for output in outputs) == [0, 1, 1], outputs
    assert small.runs == 2


def has_the_lock_open(task):
    with suppress(FileNotFoundError):  # another descriptor was closed meanwhile
        return any(link.readlink().match("probes/*.lock") for link in Path(f"/proc/{task.pid}/fd").iterdir())
    return False


@pytest.mark.slow
def test_a_cached_run_of_a_real_torch_starts_no_worker_though_probes_were_skipped(tmp_path):
    python = torch_environment(tmp_path / "env")
    first = envdoctor.check(python=python).probes
    assert {probe.status for probe in first} == {"passed", "skipped"}
    code = "import envdoctor, sys; print(*{p.cached for p in envdoctor.check(python=sys.argv[1]).probes}, *sys.modules)"
    cached, *modules = subprocess.check_output([sys.executable, "-c", code, python], text=True).split()
    assert cached == "True"
    assert {"False", "torch", "envdoctor.probing.worker"} & set(modules) == set()
