"""The state of a machine at this moment. Only what is amiss is recorded, so healthy machines are alike."""

from typing import Literal

from msgspec import Struct

Resource = Literal["shared-memory", "locked-memory", "scratch"]


class Occupant(Struct, frozen=True):
    """A process on a GPU that is no part of this job."""

    pid: int
    memory_mib: int | None = None


class GpuHealth(Struct, frozen=True, omit_defaults=True, kw_only=True):
    index: int  # as nvidia-smi numbers it
    compute_capability: str | None = None
    memory_mib: int | None = None
    needs_reset: bool = False
    ecc_errors: int = 0  # uncorrected, since the driver was loaded
    remap: Literal["pending", "failed", "hidden"] | None = None  # MIG hides it
    slowdown: tuple[str, ...] = ()
    fabric: str | None = None  # why it has not joined the NVLink fabric
    mig: Literal["empty", "slice"] | None = None  # empty: MIG is on, and there is no instance to use
    occupants: tuple[Occupant, ...] = ()


class Shortage(Struct, frozen=True):
    """Something that there is little of. Whether it is too little depends on the job."""

    kind: Resource
    available_mib: int
    folder: str | None = None


class NodeHealth(Struct, frozen=True, omit_defaults=True, kw_only=True):
    gpus: tuple[GpuHealth, ...] = ()
    gpus_allotted: int = 0  # by the scheduler, to this job on this node
    gpus_missing: int = 0  # of those
    gpus_exclusive: bool = False  # has the scheduler promised them to this job alone?
    nodes_allotted: int = 1
    shortages: tuple[Shortage, ...] = ()
