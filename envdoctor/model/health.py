"""The state of a node at this moment. Only problems are recorded, so healthy nodes compare equal."""

from typing import Literal

from msgspec import Struct

Resource = Literal["shared-memory", "locked-memory", "scratch"]


class GpuProcess(Struct, frozen=True):
    """A process that runs on a GPU and does not belong to this job."""

    pid: int
    memory_mib: int | None = None


class GpuHealth(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The problems of one GPU."""

    index: int  # as nvidia-smi numbers it
    compute_capability: str | None = None
    memory_mib: int | None = None
    needs_reset: bool = False
    ecc_errors: int = 0  # uncorrected, since the driver was loaded
    remap: Literal["pending", "failed", "hidden"] | None = None  # of bad memory rows; MIG hides it
    slowdown: tuple[str, ...] = ()  # why its clocks are throttled
    fabric: str | None = None  # why it has not joined the NVLink fabric
    mig: Literal["empty", "slice"] | None = None  # empty: MIG is on, and there is no instance to use
    occupants: tuple[GpuProcess, ...] = ()


class LowResource(Struct, frozen=True):
    """A resource that the node has little of. Whether it is too little depends on the job."""

    kind: Resource
    available_mib: int
    folder: str | None = None


class NodeHealth(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The problems of a node, and what the scheduler has allocated to the job."""

    gpus: tuple[GpuHealth, ...] = ()
    gpus_allotted: int = 0  # by the scheduler, to this job on this node
    gpus_missing: int = 0  # allocated, but unknown to the driver
    gpus_exclusive: bool = False  # the scheduler has promised them to this job alone
    nodes_allotted: int = 1
    shortages: tuple[LowResource, ...] = ()
