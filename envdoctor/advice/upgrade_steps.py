"""Narrows an upgrade to the first release series that has the fix."""

import re

from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.versions import Placement, place

_PACKAGES = "|".join(packages_with(Trait.UPGRADED_IN_STEPS))
_LOWER_BOUND = re.compile(rf"({_PACKAGES})(>=(\d+)\.(\d+)(?:\.\d+)?)")


def smallest_steps(fix: Fix, environment: Environment) -> list[str]:
    """Returns the fix's requirements, with `peft>=0.12` narrowed to `peft>=0.12,<0.13` where peft is too old.

    A bare `>=` brings the newest release, which rarely works in an older stack.
    """

    def narrowed(requirement: str) -> str:
        match = _LOWER_BOUND.fullmatch(requirement)
        if match is None:
            return requirement
        name, bound, major, minor = match.groups()
        placement = place(environment.packages.get(name), bound)
        # Of several packages only one need be too old, and an upper bound would downgrade the others.
        may_be_newer = placement is Placement.UNKNOWN and len(fix.install) > 1 and not environment.lacks(name)
        if may_be_newer or placement is Placement.INSIDE:
            return requirement
        return f"{requirement},<{major}.{int(minor) + 1}"

    return [narrowed(text) for text in fix.install]
