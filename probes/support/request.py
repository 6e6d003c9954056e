"""The types of what envdoctor sends for each probe. envdoctor/probing/request.py defines the same fields."""

from __future__ import annotations

from typing import Any, TypedDict


class FrameworkTraits(TypedDict):
    """How the rehearsal stands in for the job's framework. envdoctor's RehearsalTraits explains each field."""

    not_covered: str | None
    import_first: str | None
    on_trl: bool
    own_trainers: bool
    half_weights: bool
    passes_optimizer: bool


class RendezvousFields(TypedDict):
    """Where this node's rank of the all-reduce probe meets the others."""

    rank: int
    ranks: int
    host: str
    port: int
    on_gpu: bool
    one_machine: bool


class RequestFields(TypedDict):
    """An order to run one probe."""

    probe: str
    job: dict[str, Any]  # the job's public facts
    private_facts: dict[str, Any]
    framework: FrameworkTraits
    model_config: dict[str, Any] | None
    rendezvous: RendezvousFields | None
    target: str  # cpu, gpu, or any where it is not known whether there is a GPU
    gpus: list[str]  # how CUDA_VISIBLE_DEVICES names each GPU of the job
    libraries: dict[str, bool | None]  # False: not imported by the job; None: unknown
    required: list[str]  # the probe is skipped unless these can be imported
    scratch: str
    folder: str  # the probe's own, below `scratch`
    seconds: float
