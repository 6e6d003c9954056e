"""The declared requirements that a paste's versions do not meet, from the shipped record."""

from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoctor.knowledge.api.catalogue import covers, history
from envdoctor.knowledge.api.layout import layout
from envdoctor.model.environment import Environment, UnmetRequirement
from envdoctor.model.versions import Placement, place


def unmet_on_record(environment: Environment) -> Iterator[UnmetRequirement]:
    """Only wrong versions of listed packages count: a paste may be cut short, and does not tell every marker."""
    for module in sorted(layout().followed):
        name = layout().distribution_of(module)
        known = history(module) if name in environment.packages else None
        positions = known.positions(environment.packages[name]) if known else ()
        for text, runs in known.index.requires.items() if known and positions else ():
            if ";" not in text and all(covers(runs, position) for position in positions):
                with suppress(InvalidRequirement):
                    needs, bounds = canonicalize_name(Requirement(text).name), str(Requirement(text).specifier)
                    if place(environment.packages.get(needs), bounds) is Placement.OUTSIDE:
                        yield UnmetRequirement(name, needs, bounds, in_training_stack=True)
