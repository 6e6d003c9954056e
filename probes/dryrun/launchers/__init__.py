"""Has each launcher start at most two ranks, on this machine, and keeps the hook in each process that the job starts."""

from . import accelerate_launch, children, deepspeed_launch, lightning_launch, rendezvous, spawn, torchrun

__all__ = ["accelerate_launch", "children", "deepspeed_launch", "lightning_launch", "rendezvous", "spawn", "torchrun"]
