"""What the installed files say about an environment."""

from msgspec import Struct

from envdoctor.model.crash import Crash
from envdoctor.model.environment import Origin, TorchBuild, UnmetRequirement
from envdoctor.model.installs import BinaryFault, Damage


class Installation(Struct, frozen=True, kw_only=True):
    packages: dict[str, str] = {}
    origins: dict[str, Origin] = {}
    unmet_requirements: tuple[UnmetRequirement, ...] = ()
    torch_build: TorchBuild | None = None
    binary_faults: tuple[BinaryFault, ...] | None = None
    damage: tuple[Damage, ...] = ()
    bitsandbytes_cuda: tuple[str, ...] | None = None
    modules: dict[str, tuple[str, str]] = {}  # the training stack's top-level ones, with their distribution and folder
    crashes: tuple[Crash, ...] = ()
