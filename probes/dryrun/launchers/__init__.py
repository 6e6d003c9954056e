"""Has each launcher start at most two ranks, on this machine, and keeps the hook in every process of the job."""

from . import accelerate_launch, children, deepspeed_launch, exits, lightning_launch, rendezvous, spawn, torchrun

__all__ = [
    "accelerate_launch", "children", "deepspeed_launch", "exits", "lightning_launch", "rendezvous", "spawn", "torchrun",
]  # fmt: skip
