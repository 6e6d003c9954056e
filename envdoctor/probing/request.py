"""What a probe worker is sent for each probe. probes/support/request.py has the same fields on the worker's side.

The probes cannot import envdoctor, so all that they need to know from its tables travels here.
"""

from typing import Any

from msgspec import Struct

from envdoctor.frameworks.shared.framework import RehearsalTraits
from envdoctor.model.job import Value


class Rendezvous(Struct, frozen=True):
    """Where one node's rank of the all-reduce probe meets the others."""

    rank: int
    ranks: int
    host: str
    port: int
    on_gpu: bool
    one_machine: bool


class ProbeRequest(Struct, frozen=True, kw_only=True):
    """An order to run one probe."""

    probe: str
    job: dict[str, Value]  # the job's public facts
    private_facts: dict[str, Value]
    framework: RehearsalTraits  # of the job's framework
    model_config: dict[str, Any] | None
    rendezvous: Rendezvous | None
    target: str
    gpus: list[str]
    libraries: dict[str, bool | None]
    required: tuple[str, ...]
    scratch: str
    folder: str
    seconds: float
