"""Narrows an upgrade to the first series that cures."""

import re

from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.versions import Placement, place

_STEPPED = "|".join(packages_with(Trait.UPGRADED_IN_STEPS))
_FLOOR = re.compile(rf"({_STEPPED})(>=(\d+)\.(\d+)(?:\.\d+)?)")


def smallest_steps(fix: Fix, environment: Environment) -> list[str]:
    """What the command asks for. A bare `>=` brings the newest release, which rarely works in an older stack."""

    def narrowed(requirement: str) -> str:
        floor = _FLOOR.fullmatch(requirement)
        if floor is None:
            return requirement
        placement = place(environment.packages.get(floor[1]), floor[2])
        # Of several packages only one need be too old, and a ceiling would take the others back.
        may_be_newer = placement is Placement.UNKNOWN and len(fix.install) > 1 and not environment.lacks(floor[1])
        if may_be_newer or placement is Placement.INSIDE:
            return requirement
        return f"{requirement},<{floor[3]}.{int(floor[4]) + 1}"

    return [narrowed(text) for text in fix.install]
