"""Probes are paid for once, and again after any change that could alter their result.

Most tests run the real `imports` probe on a torch that only counts how often it is imported.
"""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import COMMAND, only, report, run, wait_until
from stacks import torch_environment

import envdoctor
from envdoctor.knowledge.cache import Cache
from envdoctor.knowledge.turns import one_first

TORCH = """\
import os, time
import torch.ops, helper
print(os.getpid(), file=open({log!r}, "a"), flush=True)
while os.path.exists({log!r} + ".hold"):
    time.sleep(0.02)
if os.path.exists({log!r} + ".fail"):
    raise RuntimeError(open({log!r} + ".fail").read())
"""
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


class Stack:
    def __init__(self, venv, folder):
        self.venv, self.folder, self.log = venv, folder, folder / "imports"
        self.torch, self.checkout = venv.site / "torch", folder / "checkout"
        venv.add_torch("2.5.1+cpu")
        (self.torch / "__init__.py").write_text(TORCH.format(log=str(self.log)))
        (self.torch / "ops.py").write_text("SIZE = 1\n")
        (self.torch / "table.json").write_text("[1]")
        self.checkout.mkdir()
        (self.checkout / "helper.py").write_text("SIZE = 1\n")
        (venv.site / "editable.pth").write_text(f"{self.checkout}\n")
        self.arguments = ["--python", str(venv.python), *only("imports")]

    @property
    def runs(self):
        return len(self.log.read_text().split()) if self.log.exists() else 0

    def check(self, **options):
        (probe,) = envdoctor.check(python=self.venv.python, probe="imports", **options).probes
        return probe

    def start(self, *more):
        return subprocess.Popen([*COMMAND, *self.arguments, *more], stdout=subprocess.PIPE, text=True)


@pytest.fixture
def stack(venv, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return Stack(venv, tmp_path)


def edit_unseen(path):
    """Keeps the size and the modification time, as a layer of an image may."""
    before = path.stat()
    path.write_text(path.read_text().replace("1", "2"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def entries():
    return list(Cache.of_user(True).folder.glob("probes/*/*"))


def test_a_pass_is_shown_as_cached_and_can_be_bypassed(stack):
    assert "(cached)" not in run(*stack.arguments).stdout
    text = run(*stack.arguments).stdout
    assert "passed   imports     cpu    cached" in text
    assert text.endswith("1 probe passed on the CPU (cached).\n")
    assert (report(*stack.arguments)["probes"][0]["cached"], stack.runs) == (True, 1)
    assert (stack.check(no_cache=True).cached, stack.runs) == (False, 2)


def test_every_change_that_could_matter_runs_the_probe_again(stack, monkeypatch):
    site, libraries = stack.venv.site, stack.folder / "libraries"
    libraries.mkdir()
    changes = {
        "an edited module": lambda: edit_unseen(stack.torch / "ops.py"),
        "edited data": lambda: edit_unseen(stack.torch / "table.json"),
        "an edited editable install": lambda: edit_unseen(stack.checkout / "helper.py"),
        "a new module in a package": lambda: (stack.torch / "extra.py").touch(),
        "a module that shadows": lambda: (site / "helper.py").touch(),
        "a new package": lambda: stack.venv.add("einops", "0.8.0"),
        "a new sitecustomize": lambda: (site / "sitecustomize.py").write_text("1\n"),
        "an edited sitecustomize": lambda: edit_unseen(site / "sitecustomize.py"),
        "a new path file": lambda: (site / "hook.pth").write_text("import os; 1\n"),
        "an edited path file": lambda: edit_unseen(site / "hook.pth"),
        "PYTHONPATH": lambda: monkeypatch.setenv("PYTHONPATH", str(stack.checkout)),
        "LD_LIBRARY_PATH": lambda: monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries)),
        "a new library": lambda: (libraries / "libcudnn.so.9").touch(),
        "NCCL's settings": lambda: monkeypatch.setenv("NCCL_ALGO", "Ring"),
        "CUDA's settings": lambda: monkeypatch.setenv("CUDA_MODULE_LOADING", "EAGER"),
    }
    assert not stack.check().cached
    for name, change in changes.items():
        assert stack.check().cached, f"before {name}"
        change()
        assert not stack.check().cached, name
    assert stack.runs == 1 + len(changes)


def test_the_job_its_model_and_the_rules_count(stack):
    model, rules = stack.folder / "model", stack.folder / "rules"
    for folder in (model, rules):
        folder.mkdir()
    (model / "config.json").write_text('{"model_type": "llama", "hidden_size": 128}')
    (rules / "ours.toml").write_text(RULE)
    for options in ({}, {"set": {"precision": "bf16"}}, {"rules": rules}, {"job": model}):
        assert [stack.check(**options).cached for _ in range(2)] == [False, True]
    edit_unseen(model / "config.json")
    assert not stack.check(job=model).cached


def test_the_driver_and_gpu_model_count_and_which_gpu_does_not(stack, machine, monkeypatch):
    (stack.torch / "version.py").write_text("__version__ = '2.5.1+cu121'\ncuda = '12.1'\n")
    a100, h100 = "NVIDIA A100,8,0,40960,0,0", "NVIDIA H100,9,0,81920,0,0"

    def cached(gpu, visible, driver):
        monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
        machine(gpu, gpu, driver=driver)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return stack.check().cached

    assert [cached(a100, "0", "550.54.15"), cached(a100, "1", "550.54.15")] == [False, True]
    assert [cached(h100, "0", "550.54.15"), cached(a100, "0", "535.104.05")] == [False, False]


def test_what_differs_from_one_job_to_the_next_does_not_count(stack, monkeypatch):
    stack.check()
    for name in ("SLURM_JOB_ID", "SLURM_PROCID", "RANK", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "WANDB_RUN_ID"):
        monkeypatch.setenv(name, "7")
    (stack.checkout / "slurm-7.out").touch()
    monkeypatch.chdir(stack.folder)
    assert stack.check().cached


@pytest.mark.parametrize(("error", "status"), [("no good", "failed"), ("CUDA error: out of memory", "skipped")])
def test_a_failure_or_a_busy_gpu_is_not_kept(stack, error, status):
    stack.log.with_suffix(".fail").write_text(error)
    assert stack.check().status == status
    stack.log.with_suffix(".fail").unlink()
    assert (stack.check().status, stack.runs) == ("passed", 2)


def test_a_file_that_changes_during_the_run_is_not_vouched_for(stack):
    with (stack.torch / "__init__.py").open("a") as file:
        file.write("import pathlib\nif helper.SIZE == 1: pathlib.Path(helper.__file__).write_text('SIZE = 22')\n")
    assert [stack.check().cached for _ in range(3)] == [False, False, True]


def test_a_damaged_or_unwritable_cache_only_costs_time(stack, monkeypatch):
    before = set(entries())
    stack.check()
    (entry,) = set(entries()) - before
    whole = entry.read_bytes()
    entry.with_suffix(".draft").write_bytes(whole[:100])  # as a kill in mid-write leaves it
    for damaged in (b"", whole[: len(whole) // 2], b"\xc1" * 9):
        entry.write_bytes(damaged)
        assert [stack.check().cached for _ in range(2)] == [False, True]
    monkeypatch.setenv("XDG_CACHE_HOME", str(stack.log))  # a file
    assert (stack.check().status, stack.check().cached) == ("passed", False)


def test_tasks_wait_for_one_run_and_one_takes_over_from_a_killed_holder(stack):
    stack.log.with_suffix(".hold").touch()
    holder = stack.start()
    wait_until(lambda: stack.runs == 1)
    waiting = [stack.start() for _ in range(3)]
    wait_until(lambda: all(map(has_the_lock_open, waiting)))
    holder.send_signal(signal.SIGKILL)
    wait_until(lambda: stack.runs == 2)
    stack.log.with_suffix(".hold").unlink()
    outputs = [task.communicate()[0] for task in (holder, *waiting)][1:]
    assert [task.returncode for task in waiting] == [0, 0, 0]
    assert (sorted("(cached)" in each for each in outputs), stack.runs) == ([False, True, True], 2)


def test_tasks_work_out_any_other_answer_once_too(tmp_path):
    runs = []

    def compute():
        runs.append(1)
        time.sleep(0.3)
        return 42, []

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: Cache(tmp_path).remembered("topic", "key", int, compute), range(8)))
    assert (answers, runs) == ([42] * 8, [1])


def has_the_lock_open(task):
    with suppress(FileNotFoundError):  # another descriptor was closed meanwhile
        return any(each.readlink().match("probes/*.lock") for each in Path(f"/proc/{task.pid}/fd").iterdir())
    return False


def test_a_holder_that_hangs_is_waited_for_only_until_the_deadline(tmp_path):
    told = []
    with one_first(tmp_path / "lock", time.monotonic() + 60, lambda: told.append("first")):
        with one_first(tmp_path / "lock", time.monotonic() + 0.3, lambda: told.append("second")):
            pass
        assert (told, (tmp_path / "lock").exists()) == (["second"], True)
    assert not (tmp_path / "lock").exists()


@pytest.mark.slow
def test_a_cached_run_of_a_real_torch_starts_no_worker_though_probes_were_skipped(tmp_path):
    python = torch_environment(tmp_path / "env")
    first = envdoctor.check(python=python).probes
    assert {probe.status for probe in first} == {"passed", "skipped"}
    code = "import envdoctor, sys; print(*{p.cached for p in envdoctor.check(python=sys.argv[1]).probes}, *sys.modules)"
    cached, *modules = subprocess.check_output([sys.executable, "-c", code, python], text=True).split()
    assert (cached, {"False", "torch", "envdoctor.rehearse.worker"} & set(modules)) == ("True", set())
