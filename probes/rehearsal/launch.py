"""Starts real ranks under torch's own launcher, and reads what became of them."""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..support.trial import Outcome, Trial, WrongResult
from .spread import STRATEGY_NAMES, strategy_of

_LONGEST_SECONDS = 120.0
_FRAME = re.compile(r'File "(?:.*-packages/|.*/(?=torch/))(?!envdoctor/)(.+)", line (\d+) in (.+)')


def run(trial: Trial, ranks: int) -> str:
    backend = "NCCL" if trial.device == "cuda" else "gloo"
    what = f"{STRATEGY_NAMES[strategy_of(trial.job)]} on {ranks} {backend} rank{'s' * (ranks > 1)}"
    trial.stage(f"running {what}")
    # Loopback only, since a node's name need not resolve. torch's store listens on every address all the same.
    variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    if trial.gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(trial.gpus[:ranks])
    Path("request.json").write_text(json.dumps({**trial.request, "target": "gpu" if backend == "NCCL" else "cpu"}))
    start = Path(__file__).parent.parent / "support" / "start.py"
    options = [f"--nproc_per_node={ranks}", "--master_addr=127.0.0.1", f"--master_port={_free_port()}"]
    launcher = subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *options, "--monitor_interval=0.1", str(start), "rank"],
        env=variables,
    )
    try:
        launcher.wait(min(trial.deadline - time.monotonic() - 2, _LONGEST_SECONDS))
    except subprocess.TimeoutExpired:
        raise Outcome({"status": "timeout", "detail": f"{what} did not finish. {_stacks(ranks)}"}) from None
    finally:
        launcher.kill()  # its ranks die with it
        launcher.wait()
    _raise_first_failure(ranks, launcher.returncode)
    return what


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def _stacks(ranks: int) -> str:
    for rank in range(ranks):
        with suppress(OSError, ValueError):
            os.kill(int(Path(f"rank{rank}.pid").read_text()), signal.SIGUSR1)
    time.sleep(0.5)
    return " ".join(f"Rank {rank}: {_stack(rank) or 'no stack'}." for rank in range(ranks))


def _stack(rank: int) -> str:
    file = Path(f"rank{rank}.stack")
    frames = _FRAME.findall(file.read_text(errors="replace")) if file.exists() else []
    return " < ".join(f"{path}:{line} in {function}" for path, line, function in frames[:4])


def _raise_first_failure(ranks: int, status: int) -> None:
    # The first to fail has the cause; the others only lose their peer.
    files = sorted(Path().glob("rank*.json"), key=lambda file: file.stat().st_mtime_ns)
    outcomes = [json.loads(file.read_text()) for file in files]
    crashed = [rank for rank in range(ranks) if _stack(rank)]
    if crashed:
        raise WrongResult(f"rank {crashed[0]} crashed at {_stack(crashed[0])}")
    for outcome in outcomes:
        if outcome["status"] != "passed":
            raise Outcome(outcome)
    if len(outcomes) < ranks:
        raise WrongResult(f"torch's launcher exited with status {status} before every rank had finished")
