"""An environment and its job as named values that can be compared, and exchanged one at a time."""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from envdoctor.model.environment import Environment
from envdoctor.model.job import Job, spell
from envdoctor.model.versions import could_be_same, numbers

ABSENT = "not installed"
Fact = tuple[str, str]  # a kind (machine, package, commit, variable or job) and a name

# These say where or how the facts were gathered, and not what they are.
_INCIDENTAL = (
    "interpreter",
    "installer",
    "externally_managed",
    "packages_complete",
    "cuda_home",
    "gpu_order_uncertain",
)
_TOGETHER = {
    "driver": ("driver", "driver_cuda"),
    "driver_cuda": ("driver", "driver_cuda"),
    "gpu_count": ("gpus",),
    "gpu_memory_mib": ("gpus",),
    "gpu": ("gpus",),
}
_OTHER_MODEL = ("ti", "super", "ada", "laptop")  # a name with one of these is not the same GPU told more exactly
_SIZE_TOLERANCE = 1.08  # ECC and firmware take this much of like machines' memory


class Subject(NamedTuple):
    environment: Environment
    job: Job


def values_of(subject: Subject, packages: Iterable[str]) -> dict[Fact, str]:
    """What is known, and nothing for what is not. Of the given packages, absence is a value too."""
    environment, job = subject
    values = {("machine", name): value for name, value in _machine(environment).items() if value}
    for name in packages:
        version = ABSENT if environment.lacks(name) else environment.packages.get(name, "unknown")
        if version != "unknown":
            values["package", name] = version
    values |= {("commit", name): origin.commit[:12] for name, origin in environment.origins.items() if origin.commit}
    values |= {("variable", name): value for name, value in (environment.variables or {}).items()}
    return values | {("job", key): spell(value) for key, value in job.facts.items()}


def _machine(environment: Environment) -> dict[str, str | None]:
    live = environment.interpreter is not None  # in a paste, a switch that is off was only not mentioned
    values: dict[str, str | None] = {}
    for name, value in asdict(environment).items():
        if name not in _INCIDENTAL and isinstance(value, str | int) and (value or live):
            values[name] = spell(value)
        elif name == "toolchain" and isinstance(value, Struct):
            values[name] = " ".join(tool for tool, there in asdict(value).items() if there) or "none"
    if build := environment.torch_build:
        values["torch_build"] = f"{build.backend} {build.version or ''}".strip()
    if live:
        values["nvml_problem"] = environment.nvml_problem.state if environment.nvml_problem else "none"
    if (gpus := environment.gpus) is not None:
        values["gpu_count"] = str(len(gpus))
        values["gpu"] = ", ".join(sorted({gpu.name for gpu in gpus}))
        values["gpu_memory_mib"] = str(min((gpu.memory_mib or 0 for gpu in gpus), default=0) or "")
    return values


def agree(fact: Fact, one: str, other: str) -> bool:
    """Could two values be the same thing, told more and less exactly?"""
    kind, name = fact
    if kind == "package":
        return could_be_same(one, other)
    if kind != "machine":
        return one == other
    if name in ("gpu", "torch_build"):
        fewer, more = sorted((set(re.findall(r"[a-z0-9.]+", each.lower())) for each in (one, other)), key=len)
        return fewer <= more and one.count(",") == other.count(",") and (more - fewer).isdisjoint(_OTHER_MODEL)
    shorter, longer = sorted((numbers(one), numbers(other)), key=len)
    return one == other or (one[0].isdigit() and other[0].isdigit() and longer[: len(shorter)] == shorter)


def like_sizes(sizes: Iterable[int]) -> dict[int, int]:
    """Each size, and the smallest one that it is as good as equal to."""
    alike: dict[int, int] = {}
    smallest = 0
    for size in sorted(set(sizes)):
        smallest = alike[size] = smallest if size <= smallest * _SIZE_TOLERANCE else size
    return alike


def with_values_of(other: Subject, subject: Subject, facts: Collection[Fact]) -> Subject:
    """The subject as it would be with the other's values for these facts."""
    ours, theirs = subject.environment, other.environment

    def named(kind: str) -> set[str]:
        return {name for each, name in facts if each == kind}

    def mixed(kept: dict[str, Any], taken: dict[str, Any], names: set[str]) -> dict[str, Any]:
        return {k: v for k, v in kept.items() if k not in names} | {k: v for k, v in taken.items() if k in names}

    fields = {field: getattr(theirs, field) for name in named("machine") for field in _TOGETHER.get(name, (name,))}
    packages, variables, keys = named("package"), named("variable"), named("job")
    environment = replace(
        ours,
        **fields,
        packages=mixed(ours.packages, theirs.packages, packages),
        variables=mixed(ours.variables or {}, theirs.variables or {}, variables) if variables else ours.variables,
        unmet_requirements=(
            *(unmet for unmet in ours.unmet_requirements if packages.isdisjoint((unmet.package, unmet.needs))),
            *(unmet for unmet in theirs.unmet_requirements if not packages.isdisjoint((unmet.package, unmet.needs))),
        ),
    )
    job = replace(
        subject.job,
        facts=mixed(subject.job.facts, other.job.facts, keys),
        sources=mixed(subject.job.sources, other.job.sources, keys),
    )
    return Subject(environment, job)
