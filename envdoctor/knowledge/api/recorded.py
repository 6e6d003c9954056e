"""An environment's versions as a stack, from the shipped record alone."""

from collections.abc import Mapping, Sequence

from envdoctor.knowledge.api.catalogue import Release, history
from envdoctor.knowledge.api.layout import layout
from envdoctor.knowledge.api.stack import Stack, version_of
from envdoctor.knowledge.api.walk import follow_job
from envdoctor.model.api import Library, Reach, Script, Step
from envdoctor.model.environment import Environment


def recorded_stack(
    environment: Environment, facts: Mapping[str, str], instead: Mapping[str, int] | None = None, end: int = 0
) -> Stack:
    """`instead` puts other releases in, by position. `end` picks where a version stands for several: 0 or -1."""
    changed = instead or {}

    def library(module: str) -> Library | None:
        known = history(module) if module in changed or version_of(module, environment) else None
        positions = [changed[module]] if module in changed else known and known.positions(version(module))
        return Release(known, positions[end]) if known and positions else None

    def version(module: str) -> str | None:
        known = history(module) if module in changed else None
        return known.index.releases[changed[module]] if known else version_of(module, environment)

    def present(module: str) -> bool | None:
        distribution = layout().distribution_of(module)
        if module in changed or distribution in environment.packages:
            return True
        # One module may come in several flavours, such as opencv-python-headless or torch_xla's.
        flavoured = module not in layout().usual and any(
            name.startswith(f"{distribution}-") and name.endswith(_FLAVOURS) for name in environment.packages
        )
        return False if environment.lacks(distribution) and not flavoured else None

    return Stack(library, version, present, facts)


_FLAVOURS = ("-headless", "-nightly", "-cpu", "-gpu", "-rocm", "-windows", "-slim", "-simd", "-macos")


def follow_recorded(environment: Environment, facts: Mapping[str, str], scripts: Sequence[Script]) -> Reach:
    """Where a version stands for several releases, only what fails at both ends of them."""
    reach = follow_job(recorded_stack(environment, facts), scripts)
    involved = {module for each in reach.breaks for module in (each.consumer, each.provider)}
    if any(
        (known := history(module)) and len(known.positions(version_of(module, environment))) > 1 for module in involved
    ):
        later = {
            (each.consumer, each.missing)
            for each in follow_job(recorded_stack(environment, facts, end=-1), scripts).breaks
        }
        return Reach(tuple(each for each in reach.breaks if (each.consumer, each.missing) in later), reach.imported)
    return reach


def serving(step: Step, module: str, environment: Environment) -> list[int]:
    """The releases of a library with which a step would not fail."""
    count = len(known.index.releases) if (known := history(module)) else 0
    stacks = (recorded_stack(environment, {}, {module: position}) for position in range(count))
    return [position for position, stack in enumerate(stacks) if stack.failure(step) is None]
