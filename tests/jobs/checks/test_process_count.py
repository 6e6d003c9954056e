"""Jobs that start more processes than a node has GPUs."""

import pytest

from tests.support.jobs import (
    check,
    check_live,
    troubles,
    write,
)
from tests.support.scripts import HEAD, PARSED

GPU = "Tesla T4,7,5,15360"


@pytest.mark.parametrize(
    ("command", "severity"),
    [
        ("torchrun --nproc_per_node 2 t.py", None),
        ("torchrun --nproc_per_node 4 t.py", "error"),
        ("accelerate launch --multi_gpu --num_processes 4 --num_machines 2 t.py", None),
        ("CUDA_VISIBLE_DEVICES=1 torchrun --nproc_per_node 2 t.py", "error"),
        ("srun torchrun --nproc_per_node 8 t.py", None),
    ],
)
def test_more_processes_than_gpus(venv, machine, command, severity):
    machine(GPU, GPU)
    venv.add_torch("2.3.1+cu121", cuda="12.1")
    assert troubles(check_live(python=venv.python, command=command)).get("more-processes-than-gpus") == severity


@pytest.mark.parametrize(("flags", "severity"), [("", "error"), ("--ddp_backend gloo", "warning")])
def test_ranks_may_share_a_gpu_without_nccl(flags, severity):
    write("train.py", HEAD + PARSED + "Trainer(args=args)")
    answer = check(command=f"CUDA_VISIBLE_DEVICES=0 torchrun --nproc_per_node 2 train.py {flags}")
    assert troubles(answer).get("more-processes-than-gpus") == severity


def test_a_paste_that_names_one_gpu_does_not_count_them():
    command = "torchrun --nproc_per_node 8 t.py"
    assert "more-processes-than-gpus" not in troubles(check("GPU type: NVIDIA A100-SXM4-80GB", command=command))
    listed = ("GPU models and configuration: GPU 0: NVIDIA A100-SXM4-80GB", "Nvidia driver version: 550.54.15")
    assert troubles(check(*listed, command=command)).get("more-processes-than-gpus") == "warning"
