"""A cached pass holds only on the same GPU and under limits as generous, and outlives installs elsewhere."""

import shutil
import subprocess
import sys

import pytest

from envdoctor.probing.cache import is_as_generous
from tests.support.cli import only, report, shell, statuses
from tests.support.edits import edit_in_place, next_tick
from tests.support.wheelhouse import write_wheel

A100 = "NVIDIA A100,8,0,40960,0,0"
LARGE = 5 * 2**20
# Stands in for the device probe's arithmetic, which needs a GPU.
ON_A_GPU = """
import os, sys, types
def run(trial):
    trial._send(on_gpu=True)
    if os.environ["CUDA_VISIBLE_DEVICES"] == "2":
        raise RuntimeError("Error 802: system not yet initialized")
    return "computes correctly"
sys.modules["envdoctor_probes.device"] = types.SimpleNamespace(run=run)
"""


@pytest.fixture
def gpus(small, machine):
    """Runs the device probe on one of three GPUs, and returns its status, or `cached`."""
    small.make_cuda_build()
    (small.venv.site / "stand_in.py").write_text(ON_A_GPU)
    (small.venv.site / "stand_in.pth").write_text("import stand_in\n")
    machine(A100, A100, A100)

    def device_probe(visible, **options):
        answer = report("--python", small.venv.python, *only("device"), CUDA_VISIBLE_DEVICES=visible, **options)
        probe = answer["probes"][-1]
        return "cached" if probe["cached"] else probe["status"]

    return device_probe


@pytest.mark.slow
def test_a_pass_on_one_gpu_says_nothing_of_another(gpus):
    assert [gpus(visible) for visible in ("0", "0", "GPU-0000", "1", "2", "0")] == [
        *("passed", "cached", "cached"),
        *("passed", "failed", "cached"),
    ]


def test_a_gpu_with_a_new_fault_is_tried_again(gpus):
    assert [gpus("0"), gpus("0", NVML_HEALTH="0:ecc=3")] == ["passed", "passed"]


@pytest.mark.slow
def test_another_host_or_boot_tries_its_gpu_and_shares_what_needs_none(gpus, small, namespaces, tmp_path):
    (tmp_path / "boot").write_text("another\n")
    this_host = [*namespaces, *shell('exec "$@"')]
    other_host = [*namespaces, "--uts", *shell('hostname node02 && exec "$@"')]
    rebooted = [*namespaces, *shell(f'mount --bind {tmp_path}/boot /proc/sys/kernel/random/boot_id && exec "$@"')]
    assert gpus("0", under=this_host) == "passed"
    assert gpus("0", under=this_host) == "cached"
    assert gpus("0", under=other_host) == "passed"
    assert gpus("0", under=rebooted) == "passed"
    assert not report(*small.arguments, under=this_host)["probes"][0]["cached"]
    assert report(*small.arguments, under=other_host)["probes"][0]["cached"]


def test_a_memory_limit_that_fails_the_import_is_met(small):
    small.on_import("import mmap\nmmap.mmap(-1, 6 * 2**30).close()\n")
    assert statuses(report(*small.arguments)) == {"imports": "passed"}
    assert statuses(report(*small.arguments, under=shell('ulimit -v 4000000; exec "$@"'))) == {"imports": "failed"}


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["-d 4000000", "-n 200", "-f 1000000", "-t 1000", "-l 16"])
def test_a_pass_holds_under_looser_limits_only(small, limit, monkeypatch):
    limited = shell(f'ulimit {limit}; exec "$@"')

    def cached(under=()):
        return report(*small.arguments, under=under)["probes"][0]["cached"]

    assert [cached(), cached(limited)] == [False, False]
    monkeypatch.setenv("XDG_CACHE_HOME", str(small.cache))
    assert [cached(limited), cached()] == [False, True]


@pytest.mark.parametrize(
    ("now", "earlier", "holds"),
    [
        ({"memory": 64}, {"memory": 32}, True),
        ({"memory": 1}, {"memory": 32}, False),
        ({"pids": 10}, {}, False),
        ({}, {"shared memory": 64}, True),
        ({"RLIMIT_STACK": 2**40}, {"RLIMIT_STACK": 2**23}, False),
    ],
)
def test_which_limits_are_as_generous(now, earlier, holds):
    assert is_as_generous(now, earlier) is holds


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "mount -t tmpfs -o size=1m none /dev/shm",
        "mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory"
        " && echo 200000000 | tee /sys/fs/cgroup/memory.max > /sys/fs/cgroup/memory/memory.limit_in_bytes",
        'mount -t tmpfs -o noexec none "$TMPDIR"',
    ],
    ids=["shared memory", "control group", "noexec"],
)
def test_a_tighter_container_runs_the_probes_again(small, namespaces, change):
    def cached(first):
        return report(*small.arguments, under=[*namespaces, *shell(f'{first} && exec "$@"')])["probes"][0]["cached"]

    assert [cached("true"), cached("true"), cached(change)] == [False, True, False]


def test_any_variable_that_a_library_asks_for_counts_and_no_other(small, monkeypatch):
    code = """
saved = os.environ.copy(); os.environ.clear(); os.environ.update(saved); dict(os.environ); {**os.environ}
os.environ.get("SLURM_JOB_ID")
assert os.getenv("SOME_BACKEND") != "unknown"
"""
    small.on_import(code)
    for value in ("1", "2"):
        monkeypatch.setenv("LEARNING_RATE", value)
        monkeypatch.setenv("SLURM_JOB_ID", value)
        assert small.check().cached == (value == "2")
    monkeypatch.setenv("SOME_BACKEND", "unknown")
    assert small.check().status == "failed"


def test_an_install_elsewhere_keeps_the_cache_and_an_edit_does_not(small, tmp_path):
    files = {"linked/__init__.py": "SIZE = 1\n", "linked/kernels.bin": "0" * LARGE}
    wheel = write_wheel(tmp_path / "wheels", "linked", "1.0", files=files)

    def install(target):
        options = ["--quiet", "--offline", "--link-mode=hardlink", "--cache-dir", tmp_path / "uv", "--target", target]
        subprocess.run([sys.executable, "-m", "uv", "pip", "install", *options, wheel], check=True)
        next_tick()

    install(small.venv.site)
    small.on_import("import linked\n")
    package = small.venv.site / "linked"
    assert not small.check().cached
    links = (package / "kernels.bin").stat().st_nlink  # how many uv's cache holds depends on its release
    install(tmp_path / "another")
    assert (package / "kernels.bin").stat().st_nlink == links + 1
    assert small.check().cached
    install(tmp_path / "passing")
    shutil.rmtree(tmp_path / "passing")
    assert small.check().cached
    edit_in_place(package / "kernels.bin", LARGE // 2)
    assert not small.check().cached
    edit_in_place(package / "__init__.py")
    install(tmp_path / "third")
    assert not small.check().cached
