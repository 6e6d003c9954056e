"""The result of scanning the installed files. It has its own module so that the cache is read without scan.py."""

from typing import NamedTuple

from msgspec import Struct

from envdoctor.model.crash import Crash
from envdoctor.model.environment import Origin, TorchBuild, UnmetRequirement
from envdoctor.model.installs import BinaryFault, Damage


class ModuleOwner(NamedTuple):
    """The distribution that provides a top-level module, and the folder in which it is installed."""

    package: str
    folder: str


class Installation(Struct, frozen=True, kw_only=True):
    """The facts that the installed files give. All but `module_owners` become the same fields of `Environment`."""

    packages: dict[str, str] = {}
    origins: dict[str, Origin] = {}
    unmet_requirements: tuple[UnmetRequirement, ...] = ()
    torch_build: TorchBuild | None = None
    binary_faults: tuple[BinaryFault, ...] | None = None
    damage: tuple[Damage, ...] = ()
    bitsandbytes_cuda: tuple[str, ...] | None = None
    module_owners: dict[str, ModuleOwner] = {}  # for each top-level module of the training stack
    crashes: tuple[Crash, ...] = ()
