"""Starts real ranks, and reads what became of them.

torch's launcher is not used, because its rendezvous store listens on every address of the node. The ranks meet through
a file, and their transports listen on loopback.
"""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..support.trial import Outcome, Skip, Trial, WrongResult
from .spread import STRATEGY_NAMES, simplifications, strategy_of

_LONGEST_SECONDS = 120.0
_FRAME = re.compile(r'File "(?:.*-packages/|.*/(?=torch/))(?!envdoctor/)(.+)", line (\d+) in (.+)')


def run_if_possible(trial: Trial, ranks: int, left_out: dict[str, str]) -> str:
    """What to add to the probe's summary. Reports the job facts that are left out, with those of the ranks."""
    summary = ""
    if ranks:
        try:
            summary = f"; {_run(trial, ranks)}"
            left_out = {**simplifications(trial.job), **left_out}
        except Skip as skip:  # as in exclusive mode, where this very process holds the first GPU
            left_out = {**left_out, "distributed" if "distributed" in trial.job else "zero_stage": str(skip)}
            trial.lasting = skip.lasting
    trial.leaving_out(left_out)
    return summary


def _run(trial: Trial, ranks: int) -> str:
    backend = "NCCL" if trial.device == "cuda" else "gloo"
    what = f"{STRATEGY_NAMES[strategy_of(trial.job)]} on {ranks} {backend} rank{'s' * (ranks > 1)}"
    trial.stage(f"running {what}")
    _require_file_locks()
    Path("request.json").write_text(json.dumps({**trial.request, "target": "gpu" if backend == "NCCL" else "cpu"}))
    command = [sys.executable, str(Path(__file__).parent.parent / "support" / "start.py"), "rank"]
    deadline = min(trial.deadline - 2, time.monotonic() + _LONGEST_SECONDS)
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for rank in range(ranks):
            processes.append(subprocess.Popen(command, env=_variables(trial, rank, ranks)))
        statuses = _wait(processes, deadline)
        if statuses is None:
            # Until every rank has joined, they may only be slow to import.
            joined = len(list(Path().glob("rank*.joined"))) == ranks
            detail = f"{what} did not finish. {_stacks(processes)}"
            raise Outcome({"status": "timeout", "detail": detail, "hung_in_nccl": joined and backend == "NCCL"})
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()
    _raise_first_failure(statuses)
    return what


def _require_file_locks() -> None:
    import fcntl

    with Path("store.test").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError:
            problem = "the ranks need file locks, which the temporary folder lacks; set TMPDIR to another"
            raise Skip(problem, lasting=False) from None


def _variables(trial: Trial, rank: int, ranks: int) -> dict[str, str]:
    """What torchrun would set, and what keeps the ranks on loopback."""
    variables = {
        **os.environ,
        **dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks)),
        # Libraries insist on these two, though the process group is there before they look.
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "=lo",  # without the sign it is a prefix
        "NCCL_SOCKET_FAMILY": "AF_INET",  # NCCL never takes IPv6's loopback address
        "NCCL_RAS_ENABLE": "0",  # its monitor listens on a fixed port, which is the real job's
    }
    variables.pop("NCCL_COMM_ID", None)  # the address of the real job's first rank
    if trial.gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(trial.gpus[:ranks])
    return variables


def _wait(processes: list[subprocess.Popen[bytes]], deadline: float) -> list[int | None] | None:
    """The exit statuses, once every rank has ended or one has failed. None at the deadline."""
    while time.monotonic() < deadline:
        statuses = [process.poll() for process in processes]
        if any(statuses) or None not in statuses:
            return statuses
        time.sleep(0.05)
    return None


def _stacks(processes: list[subprocess.Popen[bytes]]) -> str:
    for process in processes:
        process.send_signal(signal.SIGUSR1)
    time.sleep(0.5)
    return " ".join(f"Rank {rank}: {_stack(rank) or 'no stack'}." for rank in range(len(processes)))


def _stack(rank: int) -> str:
    frames = []
    with suppress(FileNotFoundError):
        frames = _FRAME.findall(Path(f"rank{rank}.stack").read_text(errors="replace"))
    return " < ".join(f"{path}:{line} in {function}" for path, line, function in frames[:4])


def _raise_first_failure(statuses: list[int | None]) -> None:
    # The first to fail has the cause; the others only lose their peer.
    for rank, status in enumerate(statuses):
        if _stack(rank):
            raise WrongResult(f"rank {rank} crashed at {_stack(rank)}")
        if status is not None and not Path(f"rank{rank}.json").exists():
            raise WrongResult(f"rank {rank} exited with status {status} before it had finished")
    for file in sorted(Path().glob("rank*.json"), key=lambda file: file.stat().st_mtime_ns):
        outcome = json.loads(file.read_text())
        if outcome["status"] == "skipped":
            raise Skip(outcome["detail"], lasting=outcome.get("lasting", False))
        if outcome["status"] != "passed":
            raise Outcome(outcome)
