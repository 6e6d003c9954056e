"""One rank of a distributed rehearsal."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
from pathlib import Path
from typing import Any

from ..support.trial import Trial, expect
from ..support.worker import attempt


def serve() -> None:
    name = f"rank{os.environ['RANK']}"
    stack = os.open(f"{name}.stack", os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack, all_threads=False)
    outcome = attempt("rehearsal.rank", Trial(json.loads(Path("request.json").read_text()), lambda **_: None))
    Path(f"{name}.part").write_text(json.dumps(outcome))
    Path(f"{name}.part").rename(f"{name}.json")
    os._exit(int(outcome["status"] != "passed"))  # tearing a process group down can hang


def run(trial: Trial) -> str:
    import torch.distributed as distributed

    if not trial.imports("transformers"):
        from ..support.torch_only import train_with_ddp

        _join(trial)
        train_with_ddp(trial.device)
        return ""

    from .setting import choose
    from .spread import strategy_of
    from .strategies import STRATEGIES

    _join(trial)
    _expect_same_on_all(trial, STRATEGIES[strategy_of(trial.job)](choose(trial)[0]._replace(compile=False), trial.job))
    distributed.barrier()
    return ""


def _join(trial: Trial) -> None:
    import torch
    import torch.distributed as distributed

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if trial.target == "gpu":
        torch.cuda.set_device(rank)
    store = distributed.FileStore(str(Path("store").absolute()), ranks)
    backend = "nccl" if trial.device == "cuda" else "gloo"
    Path(f"rank{rank}.joined").touch()
    distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks)


def _expect_same_on_all(trial: Trial, outputs: Any) -> None:
    import torch.distributed as distributed

    first = outputs.to(trial.device).clone()
    distributed.broadcast(first, 0)
    gap = float((outputs - first.cpu()).norm() / first.norm().cpu())
    expect(
        gap < 1e-3, f"after training, the outputs of rank {distributed.get_rank()} differ from rank 0's by {gap:.1%}"
    )
