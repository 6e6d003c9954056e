"""A paste against the requirements that its releases declare, from the shipped record."""

from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoctor.apidrift.record.releases import covers, history
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment, UnmetRequirement
from envdoctor.model.versions import Placement, place


def unmet_on_record(environment: Environment) -> Iterator[UnmetRequirement]:
    """Only wrong versions of listed packages count."""
    for each in declared_on_record(environment):
        if place(environment.packages.get(each.needs), each.specifier) is Placement.OUTSIDE:
            yield each


def looks_abridged(environment: Environment) -> bool:
    """People cut their listings short far more often than they install without dependencies."""
    return any(environment.lacks(each.needs) for each in declared_on_record(environment))


def declared_on_record(environment: Environment) -> Iterator[UnmetRequirement]:
    """Less those with a marker, which a paste may not decide."""
    for module in sorted(layout().followed):
        name = layout().distribution_of(module)
        known = history(module) if name in environment.packages else None
        positions = known.positions(environment.packages[name]) if known else ()
        for text, runs in known.index.requires.items() if known and positions else ():
            if ";" not in text and all(covers(runs, position) for position in positions):
                with suppress(InvalidRequirement):
                    wanted = Requirement(text)
                    yield UnmetRequirement(name, canonicalize_name(wanted.name), str(wanted.specifier), True)
