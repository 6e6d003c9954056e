"""What the installed files say, remembered for as long as they stay as they are."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.collect.guard import Guard
from envdoctor.collect.interpreter import Interpreter
from envdoctor.collect.reach import Reach
from envdoctor.collect.shadows import impostor, shadows
from envdoctor.knowledge.cache import Cache
from envdoctor.model.crash import Crash
from envdoctor.model.environment import Origin, TorchBuild, UnmetRequirement
from envdoctor.model.installs import BinaryFault, Damage
from envdoctor.model.versions import numbers

_SEARCH_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH")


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


def read_installation(executable: str, interpreter: Interpreter, folders: Sequence[str], cache: Cache) -> Installation:
    """`folders` are those that Python puts first on the job's path."""

    def afresh() -> tuple[Installation, set[str] | None]:
        from envdoctor.collect.survey import survey  # slow to import

        surveyed, read = survey(executable, interpreter)
        return surveyed, None if surveyed.crashes else read

    key = [executable, interpreter, *map(os.environ.get, _SEARCH_VARIABLES)]
    found = cache.remembered("installation", key, Installation, afresh)
    if interpreter.safe_path:
        return found
    guard = Guard()
    local = guard("the job's folder", lambda: _local_damage(found, interpreter, folders, cache), ())
    # The script's folder may be on PYTHONPATH as well.
    known = {(each.package, each.kind) for each in found.damage}
    damage = (*(each for each in local if (each.package, each.kind) not in known), *found.damage)
    return replace(found, damage=damage, crashes=found.crashes + guard.crashes)


def _local_damage(
    found: Installation, interpreter: Interpreter, folders: Sequence[str], cache: Cache
) -> tuple[Damage, ...]:
    reach = Reach(interpreter.path, found.packages, cache)
    absent = "datasets" not in found.packages
    return (
        *shadows(dict.fromkeys(folders, "script folder"), found.modules, interpreter, reach),
        *(impostor(folders, numbers(found.packages.get("transformers", "")), interpreter.path) if absent else ()),
    )
