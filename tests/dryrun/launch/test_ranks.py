"""Each launcher starts two real ranks on this machine."""

import socket

import pytest

from envdoctor.dryrun.ending import failure_of
from tests.support.dry_runs import write
from tests.support.launches import attempt, changed, said, write_notebook
from tests.support.stacks import stack

SUM = """\
import os, torch, torch.distributed as dist

def add_up():
    total = torch.ones(1)
    dist.all_reduce(total)
    os.write(1, f"\\n@sum {dist.get_rank()} {int(total)}\\n".encode())
"""
TWO_RANKS = ["0 2", "1 2"]


@pytest.fixture
def taken_port():
    """The port of a real job's rendezvous. Nothing may connect to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield str(listener.getsockname()[1])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_torchrun_on_each_node_becomes_two_ranks_in_all(tmp_path, taken_port):
    write(
        tmp_path,
        "job.sbatch",
        f"""\
        #!/bin/bash
        #SBATCH --nodes=4 --ntasks-per-node=1
        srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 8 --max_restarts 3 --rdzv_backend c10d \\
            --rdzv_endpoint 127.0.0.1:{taken_port} say.py rank RANK WORLD_SIZE TORCHELASTIC_MAX_RESTARTS
        """,
    )
    done = attempt(tmp_path, "sbatch", "job.sbatch")
    assert said(done, "rank") == ["0 2 0", "1 2 0"], done.output.decode()
    assert changed(done, "ranks") == ["2 ranks run on this machine, in place of 32 on 4 nodes"]


def test_spawned_ranks_meet_and_report_their_own_frames(tmp_path, taken_port):
    write(tmp_path, "ranks.py", SUM)
    write(
        tmp_path,
        "train.py",
        f"""\
        from ranks import *
        from torch.distributed.device_mesh import init_device_mesh

        def train(rank, world_size):
            dist.init_process_group("gloo", "tcp://127.0.0.1:{taken_port}", rank=rank, world_size=8)
            add_up()
            os.write(1, f"@mesh {{init_device_mesh('cpu', (2, 4)).shape}} {{world_size}}\\n".encode())
            dist.barrier()
            [0][rank]
            dist.barrier()

        torch.multiprocessing.start_processes(train, args=(8,), nprocs=8, start_method="fork")
        """,
    )
    done = attempt(tmp_path, "python", "train.py")
    assert said(done, "sum") == TWO_RANKS, done.output.decode()
    assert said(done, "mesh") == ["(2, 1) 2"] * 2
    assert failure_of(done).failure.exception == "IndexError"
    assert failure_of(done).frames[-1].source == "[0][rank]"


@pytest.mark.slow
def test_a_launcher_that_a_script_hides_from_srun_starts_two_ranks_in_all(tmp_path):
    write(tmp_path, "node.sh", "python -m torch.distributed.launch --use-env --nnodes 2 --node_rank $SLURM_PROCID $@")
    done = attempt(tmp_path, "srun -N 2 bash node.sh say.py rank RANK WORLD_SIZE | cat")
    assert said(done, "rank") == TWO_RANKS, done.output.decode()
    assert failure_of(done) is None


@pytest.mark.slow
def test_a_rank_that_fails_under_torchrun_outranks_its_peer_and_the_launcher(tmp_path):
    code = "dist.init_process_group('gloo')\nadd_up()\ndist.barrier()\n[0][dist.get_rank()]\nadd_up()\n"
    write(tmp_path, "train.py", SUM + code)
    done = attempt(tmp_path, "torchrun", "--standalone", "--nproc-per-node=2", "train.py")
    assert failure_of(done).failure.exception == "IndexError"
    assert changed(done, "ranks") == []


@pytest.mark.slow
def test_accelerate_launches_a_config_for_several_machines_here(tmp_path, taken_port):
    write(
        tmp_path,
        "cluster.yaml",
        f"""\
        compute_environment: LOCAL_MACHINE
        distributed_type: FSDP
        num_machines: 2
        num_processes: 16
        machine_rank: 1
        main_process_ip: 127.0.0.1
        main_process_port: {taken_port}
        mixed_precision: bf16
        """,
    )
    job = ["say.py", "rank", "RANK", "WORLD_SIZE", "ACCELERATE_MIXED_PRECISION"]
    done = attempt(tmp_path, "accelerate", "launch", "--config_file", "cluster.yaml", *job, simulate_cuda=True)
    assert said(done, "rank") == ["0 2 bf16", "1 2 bf16"], done.output.decode()
    assert changed(done, "ranks") == ["2 ranks run on this machine, in place of 16 on 2 nodes"]


@pytest.mark.slow
def test_notebook_launcher_forks_two_ranks(tmp_path, taken_port):
    train = "def train():\n    dist.init_process_group('gloo')\n    add_up()\n    dist.barrier()\n    {}['text']"
    launch = f"import accelerate\naccelerate.notebook_launcher(train, num_processes=8, use_port='{taken_port}')"
    write_notebook(tmp_path, "train.ipynb", SUM, train, launch)
    done = attempt(tmp_path, "train.ipynb")
    assert said(done, "sum") == TWO_RANKS, done.output.decode()
    assert (failure_of(done).frames[-1].file, failure_of(done).frames[-1].line) == ("train.ipynb:cell 3", 5)


@pytest.mark.slow
def test_deepspeed_starts_two_ranks_and_checks_its_batch_size_for_the_real_number(tmp_path, taken_port):
    write(tmp_path, "hostfile", "localhost slots=8\n127.0.0.1 slots=8\n")
    write(
        tmp_path,
        "train.py",
        """\
        import os, deepspeed
        deepspeed.init_distributed("gloo")
        for total in (64, 48):
            sizes = {"train_batch_size": total, "train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 2}
            os.write(1, f"\\n@batch {deepspeed.DeepSpeedConfig(sizes).train_batch_size}\\n".encode())
            deepspeed.comm.barrier()
        """,
    )
    python = stack("transformers", "peft", "accelerate", "deepspeed", "ninja")
    done = attempt(tmp_path, "deepspeed", "-H", "hostfile", "--master_port", taken_port, "train.py", python=python)
    assert said(done, "batch") == ["8", "8"], done.output.decode()
    assert failure_of(done).failure.message.endswith("48 != 2 * 2 * 16")
    assert said(done, "real") == []


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [[], ["srun", "-N2", "--ntasks-per-node=4"]], ids=["alone", "srun"])
def test_lightning_trains_on_two_ranks_of_one_node(tmp_path, launcher):
    code = "import lightning.fabric\nlightning.fabric.Fabric(accelerator='cpu', devices=4, num_nodes=2).launch()\n"
    write(tmp_path, "train.py", SUM + code + "add_up()\ndist.barrier()\n")
    done = attempt(tmp_path, *launcher, "python", "train.py", python=stack("lightning"))
    assert said(done, "sum") == TWO_RANKS, done.output.decode()
    assert "2 ranks run on this machine, in place of 8 on 2 nodes" in changed(done, "ranks")


@pytest.mark.slow
def test_the_loops_of_spawned_ranks_are_shortened(tmp_path):
    write(
        tmp_path,
        "train.py",
        """\
        import os, torch

        def train(rank, world_size):
            os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="12355")
            torch.distributed.init_process_group("nccl", rank=rank, world_size=world_size)
            torch.cuda.set_device(rank)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda(), device_ids=[rank])
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for step in range(10**8):
                model(torch.ones(2, device="cuda")).sum().backward()
                optimizer.step()
            torch.distributed.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, args=(4,), nprocs=4)
        """,
    )
    done = attempt(tmp_path, "python", "train.py", simulate_cuda=True)
    assert (done.ending, failure_of(done)) == ("exited", None), done.output.decode()
    assert len(done.record.training) == 2
