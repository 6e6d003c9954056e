"""What the installed files say, remembered for as long as they stay as they are."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from envdoctor.installed.integrity.shadows import impostor, shadows
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.model import Installation
from envdoctor.installed.required_imports import Reach
from envdoctor.model.crash import CrashGuard
from envdoctor.model.installs import Damage
from envdoctor.model.versions import numbers
from envdoctor.runtime.cache import Cache

_SEARCH_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH")


def read_installation(executable: str, interpreter: Interpreter, folders: Sequence[str], cache: Cache) -> Installation:
    """`folders` are those that Python puts first on the job's path."""

    def afresh() -> tuple[Installation, set[str] | None]:
        from envdoctor.installed.survey import survey  # slow to import

        surveyed, read = survey(executable, interpreter)
        return surveyed, None if surveyed.crashes else read

    key = [executable, interpreter, *map(os.environ.get, _SEARCH_VARIABLES)]
    found = cache.get_or_compute("installation", key, Installation, afresh)
    if interpreter.safe_path:
        return found
    guard = CrashGuard()
    local = guard.run("the job's folder", lambda: _local_damage(found, interpreter, folders, cache), ())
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
