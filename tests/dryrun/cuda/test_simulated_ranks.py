"""Two ranks, each on a simulated GPU."""

import sys

import pytest

from tests.support.simulated_cuda import JOBS, run_job
from tests.support.stacks import stack


@pytest.fixture(scope="module")
def spawned(tmp_path_factory):
    return run_job(tmp_path_factory.mktemp("job"), JOBS / "two_ranks.py", GLOO_SOCKET_IFNAME="lo")


@pytest.mark.parametrize("scenario", ["collectives", "ddp", "fsdp1", "fsdp1_offloaded", "fsdp2", "fsdp2_offloaded"])
def test_a_script_that_starts_a_rank_for_each_gpu(spawned, scenario):
    assert [results[scenario] for results in spawned.ranks] == [True, True]


def test_gloo_is_listed(spawned):
    assert "gloo stands in for NCCL" in spawned.changes("cuda")


def trainer_on_each_gpu(folder, cases, python=sys.executable):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=gpu", "--rdzv-backend=c10d"]
    local = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return run_job(
        folder, *torchrun, *local, JOBS / "sharded_trainer.py", cases, python=python, GLOO_SOCKET_IFNAME="lo"
    )


@pytest.mark.slow
def test_the_trainer_with_ddp_and_fsdp(tmp_path):
    assert trainer_on_each_gpu(tmp_path, "fsdp").ranks == [{"ddp": True, "fsdp1": True, "fsdp2": True}] * 2


@pytest.mark.slow
def test_the_trainer_with_deepspeed(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "compiled"))
    job = trainer_on_each_gpu(tmp_path, "deepspeed", stack("transformers", "peft", "accelerate", "deepspeed", "ninja"))
    assert job.ranks == [{"zero2_fp16": True, "zero2_offload": True, "zero3": True}] * 2
    assert not (tmp_path / "compiled").exists()
