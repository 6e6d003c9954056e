"""Do the nodes reach each other, how fast, and do they train in step? One rank a node, run by --all-nodes alone."""

from __future__ import annotations

import os
import socket
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed

from .support.nccl import nccl_network
from .support.request import RendezvousFields
from .support.torch_only import train_with_ddp
from .support.trial import Skip, Trial, expect

_ELEMENTS = {"cpu": 2**22, "cuda": 2**25}  # 16 and 128 MiB: enough that latency does not count
_ROUNDS = 3
_NCCL_LOG = "nccl.log"


def run(trial: Trial) -> str:
    rendezvous = trial.request["rendezvous"]
    assert rendezvous
    rank, ranks, device = rendezvous["rank"], rendezvous["ranks"], trial.device
    if not distributed.is_available():
        raise Skip("this torch was built without torch.distributed")
    # Ranks with different backends would wait for each other for ever.
    expect(device == "cuda" or not rendezvous["on_gpu"], "torch finds no GPU on this node")
    trial.stage("joining the other nodes")
    _join(trial, rendezvous, "nccl" if device == "cuda" else "gloo")

    trial.stage("in the all-reduce")
    values = torch.full((_ELEMENTS[device],), float(rank % 7 + 1), device=device)
    distributed.all_reduce(values)
    right = sum(each % 7 + 1 for each in range(ranks))
    expect(bool((values == right).all()), f"the all-reduce gave {values.min().item():g} where the sum is {right}")
    seconds = min(_timed(values.zero_()) for _ in range(_ROUNDS))
    # The bus bandwidth, as nccl-tests define it, does not depend on the number of ranks.
    bandwidth = values.numel() * values.element_size() / seconds * 2 * (ranks - 1) / ranks

    trial.stage("in the training step")
    train_with_ddp(device)
    transport = f"NCCL over {nccl_network(_nccl_log())}" if device == "cuda" else "gloo over TCP"
    return f"{transport}, {bandwidth / 1e9:.3g} GB/s; {ranks} nodes took a DDP step together"


def _join(trial: Trial, rendezvous: RendezvousFields, backend: str) -> None:
    os.environ.update(MASTER_ADDR=rendezvous["host"], MASTER_PORT=str(rendezvous["port"]))
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE=str(Path(_NCCL_LOG).absolute()))
    if rendezvous["one_machine"]:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # loopback: its name need not resolve
    # envdoctor's own deadline comes first, and says where each rank was.
    limit = timedelta(seconds=trial.deadline - time.monotonic() + 60)
    distributed.init_process_group(backend, rank=rendezvous["rank"], world_size=rendezvous["ranks"], timeout=limit)


def _timed(values: Any) -> float:
    """By the slowest rank, so that all report the same."""
    values[0].item()  # waits for the GPU
    started = time.perf_counter()
    distributed.all_reduce(values)
    values[0].item()
    seconds = torch.tensor(time.perf_counter() - started, device=values.device)
    distributed.all_reduce(seconds, distributed.ReduceOp.MAX)
    return float(seconds)


def _nccl_log() -> str:
    return Path(_NCCL_LOG).read_text(errors="replace") if Path(_NCCL_LOG).exists() else ""
