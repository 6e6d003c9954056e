"""Findings about a paste that contradicts itself."""

from collections.abc import Iterator, Sequence

from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.check import Check, Context
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix

_LABELS = {"gpus": "the GPU", "driver_cuda": "the driver's CUDA", "torch_cuda": "torch's CUDA", "python": "Python"}


def _check_conflicts(context: Context, _earlier: Sequence[Finding]) -> Iterator[Finding]:
    """One finding for them all: a warning if the machine or a training library stays unknown, else a note."""
    environment = context.environment
    if not environment.conflicts:
        return
    used = {key: _value_used(key, environment) for key in environment.conflicts}
    # A record of a run lists every copy on the path, such as those that setuptools vendors.
    matters = [key for key in used if key in (*packages_with(Trait.STACK), *_LABELS, *Environment.__struct_fields__)]
    yield Finding(
        id="conflicting-versions",
        severity="info" if all(used[key] for key in matters) else "warning",
        certainty="likely",
        title="The pasted text contradicts itself",
        explanation="It may describe several machines, or one before and after a change. "
        "A fact that is left unknown is not checked.",
        evidence=tuple(
            f"{_LABELS.get(key, key)} is given as {' and as '.join(values)}; "
            + (f"{used[key]} is used, from the more direct source" if used[key] else "it is left unknown")
            for key, values in environment.conflicts.items()
        ),
        fixes=(Fix("Keep only the lines about the failing setup, or state the right value in a later --from file"),),
    )


def _value_used(key: str, environment: Environment) -> str | None:
    if key == "gpus":
        return environment.gpus[0].name if environment.gpus else None
    if key == "torch_cuda":
        return environment.torch_build.version if environment.torch_build else None
    value = environment.packages.get(key, getattr(environment, key, None))
    return value if value in environment.conflicts[key] else None


CONFLICTING_VERSIONS = Check(subject="the paste", run=_check_conflicts, ids=frozenset({"conflicting-versions"}))
