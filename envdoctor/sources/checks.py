"""Checks whether a paste contradicts itself."""

from collections.abc import Iterator, Sequence

from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.check import Check, Context
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix

_ID = "conflicting-versions"
_LABELS = {
    "gpus": "the GPU",
    "driver": "the driver",
    "driver_cuda": "the driver's CUDA version",
    "torch_cuda": "torch's CUDA version",
    "python": "Python",
    "platform": "the operating system",
    "machine": "the CPU architecture",
}


def _check_conflicts(context: Context, _earlier: Sequence[Finding]) -> Iterator[Finding]:
    """One finding for all conflicts: a warning if the machine or a training library stays unknown, else a note."""
    environment = context.environment
    if not environment.conflicts:
        return
    # Other packages do not count: a run's record lists every copy on the path, such as those that setuptools vendors.
    important = {*packages_with(Trait.STACK), *_LABELS, *Environment.__struct_fields__}
    unresolved = {key for key in environment.conflicts if not _value_used(key, environment)}
    yield Finding(
        id=_ID,
        severity="warning" if unresolved & important else "info",
        certainty="likely",
        title="The pasted text contradicts itself",
        explanation="It may describe several machines, or one before and after a change. "
        "A fact that is left unknown is not checked.",
        evidence=tuple(_describe_conflict(key, environment) for key in environment.conflicts),
        fixes=(Fix("Keep only the lines about the failing setup, or state the right value in a later --from file"),),
    )


def _describe_conflict(key: str, environment: Environment) -> str:
    given = f"{_LABELS.get(key, key)} is given as {' and as '.join(environment.conflicts[key])}"
    if used := _value_used(key, environment):
        return f"{given}; {used} is used, since its source is more reliable"
    return f"{given}; it is left unknown"


def _value_used(key: str, environment: Environment) -> str | None:
    """Which of the conflicting values of a package or fact the environment has, if any."""
    if key == "gpus":
        return environment.gpus[0].name if environment.gpus else None
    if key == "torch_cuda":
        return environment.torch_build.version if environment.torch_build else None
    value = environment.packages.get(key, getattr(environment, key, None))
    return value if value in environment.conflicts[key] else None


CONFLICTING_VERSIONS = Check(subject="the paste", run=_check_conflicts, ids=frozenset({_ID}))
