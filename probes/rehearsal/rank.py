"""The process of one rank in a distributed rehearsal."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
from pathlib import Path
from typing import Any

from ..worker.trial import Trial, expect
from ..worker.worker import run_probe


def serve() -> None:
    """Runs this rank, and leaves its reply and any stack dump in files for launch.py."""
    name = f"rank{os.environ['RANK']}"
    stack = os.open(f"{name}.stack", os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack, all_threads=False)
    trial = Trial(json.loads(Path("request.json").read_text()), send=lambda **_: None)
    reply = run_probe("rehearsal.rank", trial)
    Path(f"{name}.part").write_text(json.dumps(reply))
    Path(f"{name}.part").rename(f"{name}.json")
    os._exit(int(reply["status"] != "passed"))  # tearing a process group down can hang


def run(trial: Trial) -> str:
    """Trains with the job's strategy. It has the form of a probe, so that failures are reported as a probe's are."""
    import torch.distributed as distributed

    if not trial.job_may_import("transformers"):
        from ..toy.torch_only import train_with_ddp

        _init_process_group(trial)
        train_with_ddp(trial.device)
        return ""

    from .setting import choose_setting
    from .strategies import STRATEGIES
    from .world_size import job_strategy

    _init_process_group(trial)
    setting, _ = choose_setting(trial)
    train = STRATEGIES[job_strategy(trial.job)]
    _expect_same_on_all_ranks(trial, train(setting._replace(compile=False), trial.job))
    distributed.barrier()
    return ""


def _init_process_group(trial: Trial) -> None:
    import torch
    import torch.distributed as distributed

    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if trial.target == "gpu":
        torch.cuda.set_device(rank)
    store = distributed.FileStore(str(Path("store").absolute()), world_size)
    backend = "nccl" if trial.device == "cuda" else "gloo"
    Path(f"rank{rank}.joined").touch()
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)


def _expect_same_on_all_ranks(trial: Trial, outputs: Any) -> None:
    import torch.distributed as distributed

    rank_0_outputs = outputs.to(trial.device).clone()
    distributed.broadcast(rank_0_outputs, 0)
    error = float((outputs - rank_0_outputs.cpu()).norm() / rank_0_outputs.norm().cpu())
    problem = f"after training, the outputs of rank {distributed.get_rank()} differ from rank 0's by {error:.1%}"
    expect(error < 1e-3, "rank-outputs-differ", problem)
