"""An environment's versions as a stack, from the shipped record alone."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache

from envdoctor.apidrift.model import Library, Reach, Script, Step, top
from envdoctor.apidrift.record.releases import Release, Runs, history
from envdoctor.apidrift.walk.stack import Stack, version_of
from envdoctor.apidrift.walk.walker import follow_job
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.versions import Placement, place

_FLAVOURS = ("-headless", "-nightly", "-cpu", "-gpu", "-rocm", "-windows", "-slim", "-simd", "-macos")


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
            return place(version(module) or "", layout().only_in.get(module, "*")) is not Placement.OUTSIDE
        # One module may come in several flavours, such as opencv-python-headless or torch_xla's.
        flavoured = module not in layout().usual and any(
            name.startswith(f"{distribution}-") and name.endswith(_FLAVOURS) for name in environment.packages
        )
        return False if environment.lacks(distribution) and not flavoured else None

    return Stack(library, version, present, facts, environment.job_imports)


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


def serving(step: Step, module: str, environment: Environment) -> tuple[int, ...]:
    """The releases of a library with which a step would not fail."""
    bases = tuple(
        (name, environment.packages[name]) for name in ("transformers", "trl") if name in environment.packages
    )
    return _serving(Step(step.kind, step.target, keyword=step.keyword, seen=step.seen), module, bases)


@cache
def _serving(step: Step, module: str, bases: tuple[tuple[str, str], ...]) -> tuple[int, ...]:
    return tuple(at for at, stack in enumerate(_each_release(module, bases)) if stack.failure(step) is None)


@lru_cache(8)
def _each_release(module: str, bases: tuple[tuple[str, str], ...]) -> list[Stack]:
    """Of the other libraries only those matter whose classes are inherited from. A stack keeps what it looked up."""
    count, environment = len(known.versions) if (known := history(module)) else 0, Environment(packages=dict(bases))
    return [recorded_stack(environment, {}, {module: at}) for at in range(count)]


def steps_like(step: Step, library: str) -> Iterator[tuple[str, Runs, Step]]:
    """The recorded steps of a library that ask the same of the same provider, each with its node and releases."""
    name = step.target.removesuffix(".__init__").rpartition(".")[2]
    for node, raw in known.nodes.items() if (known := history(library)) else ():
        if known and (step.keyword or name).encode() in bytes(raw):
            for runs, other in known.steps(node):
                same_name = other.target.removesuffix(".__init__").rpartition(".")[2] == name
                if same_name and (top(other.target), other.keyword) == (top(step.target), step.keyword):
                    yield node, runs, other
