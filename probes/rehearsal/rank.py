"""One rank of a distributed rehearsal."""

from __future__ import annotations

import ctypes
import faulthandler
import json
import os
import signal
from pathlib import Path

from ..support.trial import Trial, expect
from ..support.worker import attempt

_PR_SET_PDEATHSIG = 1


def serve() -> None:
    # The launcher puts each rank in a session of its own, out of the reach of envdoctor's kill.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    name = f"rank{os.environ['RANK']}"
    stack = os.open(f"{name}.stack", os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack, all_threads=False)
    Path(f"{name}.pid").write_text(str(os.getpid()))
    outcome = attempt("rehearsal.rank", Trial(json.loads(Path("request.json").read_text()), lambda **_: None))
    Path(f"{name}.part").write_text(json.dumps(outcome))
    Path(f"{name}.part").rename(f"{name}.json")
    os._exit(int(outcome["status"] != "passed"))  # tearing a process group down can hang


def run(trial: Trial) -> str:
    import torch
    import torch.distributed as distributed

    from .setting import choose
    from .spread import strategy_of
    from .strategies import STRATEGIES

    if trial.target == "gpu":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if trial.device == "cuda" else "gloo")
    outputs = STRATEGIES[strategy_of(trial.job)](choose(trial)[0]._replace(compile=False), trial.job)

    first = outputs.to(trial.device).clone()
    distributed.broadcast(first, 0)
    gap = float((outputs - first.cpu()).norm() / first.norm().cpu())
    expect(
        gap < 1e-3, f"after training, the outputs of rank {distributed.get_rank()} differ from rank 0's by {gap:.1%}"
    )
    distributed.barrier()
    return ""
