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
from .support.trial import Skip, Trial, expect

_ELEMENTS = {"cpu": 2**22, "cuda": 2**25}  # 16 and 128 MiB: enough that latency does not count
_ROUNDS = 3
_NCCL_LOG = "nccl.log"


def run(trial: Trial) -> str:
    rank, ranks, device = trial.options["rank"], trial.options["ranks"], trial.device
    if not distributed.is_available():
        raise Skip("this torch was built without torch.distributed")
    # Ranks with different backends would wait for each other for ever.
    expect(device == "cuda" or not trial.options["on_gpu"], "torch finds no GPU on this node")
    trial.stage("joining the other nodes")
    _join(trial, "nccl" if device == "cuda" else "gloo")

    trial.stage("in the all-reduce")
    values = torch.full((_ELEMENTS[device],), float(rank % 7 + 1), device=device)
    distributed.all_reduce(values)
    right = sum(each % 7 + 1 for each in range(ranks))
    expect(bool((values == right).all()), f"the all-reduce gave {values.min().item():g} where the sum is {right}")
    seconds = min(_timed(values.zero_()) for _ in range(_ROUNDS))
    # The bus bandwidth, as nccl-tests define it, does not depend on the number of ranks.
    bandwidth = values.numel() * values.element_size() / seconds * 2 * (ranks - 1) / ranks

    trial.stage("in the training step")
    _train(rank, ranks, device)
    transport = f"NCCL over {nccl_network(_nccl_log())}" if device == "cuda" else "gloo over TCP"
    return f"{transport}, {bandwidth / 1e9:.3g} GB/s; {ranks} nodes took a DDP step together"


def _join(trial: Trial, backend: str) -> None:
    options = trial.options
    os.environ.update(MASTER_ADDR=options["host"], MASTER_PORT=str(options["port"]))
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE=str(Path(_NCCL_LOG).absolute()))
    if options["one_machine"]:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # loopback: its name need not resolve
    # envdoctor's own deadline comes first, and says where each rank was.
    limit = timedelta(seconds=trial.deadline - time.monotonic() + 60)
    distributed.init_process_group(backend, rank=options["rank"], world_size=options["ranks"], timeout=limit)


def _timed(values: Any) -> float:
    """By the slowest rank, so that all report the same."""
    values[0].item()  # waits for the GPU
    started = time.perf_counter()
    distributed.all_reduce(values)
    values[0].item()
    seconds = torch.tensor(time.perf_counter() - started, device=values.device)
    distributed.all_reduce(seconds, distributed.ReduceOp.MAX)
    return float(seconds)


def _train(rank: int, ranks: int, device: str) -> None:
    """In torch alone, so that nodes whose other libraries differ still build one model."""
    torch.manual_seed(rank)  # DDP must replace these weights with rank 0's
    layers = torch.nn.Embedding(128, 64), torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 128)
    model = torch.nn.Sequential(*layers).to(device)
    together = torch.nn.parallel.DistributedDataParallel(model, device_ids=[0] if device == "cuda" else None)
    tokens = torch.randint(128, (33,)).to(device)

    def gradient() -> Any:
        model.zero_grad()
        torch.nn.functional.cross_entropy(together(tokens[:-1]), tokens[1:]).backward()
        return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])

    with together.no_sync():
        mean = gradient() / ranks
    distributed.all_reduce(mean)
    gap = float((gradient() - mean).norm() / mean.norm())

    before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    after = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    first = after.clone()
    distributed.broadcast(first, 0)
    distributed.all_reduce(mean)  # nobody leaves while another still receives
    mean[0].item()
    expect(gap < 1e-3, f"DDP's gradient is not the mean of the nodes' gradients: it is off by {gap:.1e}")
    expect(not torch.equal(before, after), "the optimizer's step moved no weight")
    expect(torch.allclose(after, first, atol=1e-5), "after a step, this node's weights differ from the first node's")


def _nccl_log() -> str:
    return Path(_NCCL_LOG).read_text(errors="replace") if Path(_NCCL_LOG).exists() else ""
