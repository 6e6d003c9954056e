"""The dry run's limits on a real GPU. Only the tests marked `gpu` use one."""

import pytest

from tests.support.cli import problems
from tests.support.dry_runs import dry_run, write
from tests.support.simulated_cuda import run_job

DUPLICATE = "NCCL error: ncclInvalidUsage: Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000"


def ended_by(folder, message, gpus=1, ranks="1"):
    code = f"raise RuntimeError({message!r})"
    return run_job(folder, "-c", code, simulate_cuda=False, gpus=gpus, LOCAL_WORLD_SIZE=ranks)


@pytest.mark.parametrize(
    ("message", "ranks", "reason"),
    [
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "1", "busy"),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", "1", "4 GiB"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "1", "4 GiB"),
        (DUPLICATE, "2", "only one here"),
        ("CUDA error: invalid device ordinal", "2", "only one here"),
    ],
)
def test_the_job_is_not_blamed_for_this_machine(tmp_path, message, ranks, reason):
    job = ended_by(tmp_path, message, ranks=ranks)
    assert reason in job.of_kind("stopped")[0]["reason"]
    assert job.of_kind("failure") == []


@pytest.mark.parametrize(("message", "gpus"), [("CUDA error: device-side assert triggered", 1), (DUPLICATE, 2)])
def test_other_errors_are_the_jobs(tmp_path, message, gpus):
    assert ended_by(tmp_path, message, gpus, ranks="2").of_kind("failure")[0]["failure"]["message"] == message


@pytest.mark.gpu
def test_a_job_runs_on_the_gpu_within_limits(cuda_gpus, tmp_path):
    script = """
        import os, torch
        model, scaler = torch.nn.Linear(4, 1).cuda(), torch.cuda.amp.GradScaler()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        scaler.scale(model(torch.ones(4).cuda()).sum()).backward()
        scaler.step(optimizer)
        assert scaler.get_scale() == 16
        assert os.environ["CUDA_LAUNCH_BLOCKING"] == "1"
        assert "Simulated" not in torch.cuda.get_device_name()
    """
    summary = dry_run(tmp_path, "python", write(tmp_path, "train.py", script))["dry_run"]
    assert (summary["device"], summary["completed"]) == ("gpu", True)


@pytest.mark.gpu
def test_the_memory_cap_stops_the_dry_run_without_an_error(cuda_gpus, tmp_path):
    script = """
        import torch
        torch.cuda.set_per_process_memory_fraction(1.0)
        torch.empty(5 * 2**30, dtype=torch.uint8, device="cuda")
    """
    answer = dry_run(tmp_path, "python", write(tmp_path, "train.py", script))
    assert not answer["dry_run"]["completed"]
    assert "error" not in problems(answer).values()


@pytest.mark.gpu
def test_two_ranks_on_one_gpu_are_no_error(cuda_gpus, tmp_path):
    script = """
        import os, torch
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group("nccl")
        torch.distributed.all_reduce(torch.ones(1).cuda())
    """
    command = ["torchrun", "--standalone", "--nproc-per-node=2", write(tmp_path, "train.py", script)]
    answer = dry_run(tmp_path, *command, options=["--ignore", "more-processes-than-gpus"], CUDA_VISIBLE_DEVICES="0")
    assert "error" not in problems(answer).values()
