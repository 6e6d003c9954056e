"""Training in torch alone: for jobs that do not use transformers, and for nodes whose other libraries differ."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as distributed

from .models import DTYPES, VOCABULARY, require_fp16
from .recipe import Recipe
from .steps import train_by_hand
from .trial import expect


def _network() -> Any:
    layers = torch.nn.Embedding(VOCABULARY, 64), torch.nn.Linear(64, 64), torch.nn.GELU()
    return torch.nn.Sequential(*layers, torch.nn.Linear(64, VOCABULARY))


class _LanguageModel(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.network = _network()

    def forward(self, input_ids: Any, labels: Any, **_: Any) -> SimpleNamespace:
        logits = self.network(input_ids).float().flatten(0, 1)
        return SimpleNamespace(loss=torch.nn.functional.cross_entropy(logits, labels.flatten()))


def train_alone(recipe: Recipe, device: str) -> str:
    """In the recipe's precision and dtype. Returns a line for the report."""
    require_fp16(recipe, device)
    train_by_hand(_LanguageModel().to(device, DTYPES[recipe.weights_dtype]), device, recipe.precision)
    return f"a small network in torch alone, {recipe.precision}"


def train_with_ddp(device: str) -> None:
    """One step on each rank of the process group, which must give all of them the same weights."""
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    torch.manual_seed(rank)  # DDP must replace these weights with rank 0's
    model = _network().to(device)
    gpus = [torch.cuda.current_device()] if device == "cuda" else None
    together = torch.nn.parallel.DistributedDataParallel(model, device_ids=gpus)
    tokens = torch.randint(VOCABULARY, (33,)).to(device)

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
    expect(gap < 1e-3, f"DDP's gradient is not the mean of the ranks' gradients: it is off by {gap:.1e}")
    expect(not torch.equal(before, after), "the optimizer's step moved no weight")
    expect(torch.allclose(after, first, atol=1e-5), "after a step, this rank's weights differ from the first rank's")
