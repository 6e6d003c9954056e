"""Judges single conditions against the facts. Each is true, false or unknown (None)."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from envdoctor.facts import parse_fact
from envdoctor.frameworks import framework_named, framework_of
from envdoctor.libraries.usage import why_loaded
from envdoctor.model.environment import TRAINER, Environment, Gpu
from envdoctor.model.job import OTHER, Job, Value, spell
from envdoctor.model.rule import GpuCondition, TorchCondition, When
from envdoctor.model.versions import Placement, place, series_of
from envdoctor.rulebook.validation import alternatives, is_range
from envdoctor.torch_builds.fit import compat_may_help, driver_floor, driver_runs, has_kernels

_ORDER_DOUBT = "CUDA may number these mixed GPUs differently; CUDA_DEVICE_ORDER=PCI_BUS_ID makes it certain"
_UNUSED_WITH_OWN_MODELS = ("accelerate", "deepspeed", "peft", "transformers", "trl", TRAINER)


class Clause(NamedTuple):
    kind: Literal["package", "system", "hardware", "job", "traceback"]
    truth: bool | None
    text: str  # the fact if it is known, else the condition
    subject: str = ""
    doubt: str | None = None  # why a true clause may yet be false


def clauses(when: When, environment: Environment, job: Job) -> Iterator[Clause]:
    """One clause for each condition of `when`, leaving out its `any`."""
    for name, ranges in when.packages.items():
        yield _package(canonicalize_name(name), alternatives(ranges), environment)
    for name in map(canonicalize_name, when.absent):
        truth = False if name in environment.packages else environment.lacks(name) or None
        yield Clause("package", truth, f"{name} is not installed", name)
    if when.python:
        yield _version("system", "Python", environment.python, (when.python,))
    if when.glibc:
        yield _version("system", "glibc", environment.glibc, (when.glibc,))
    if when.platform:
        systems = alternatives(when.platform)
        truth = environment.platform in systems if environment.platform else None
        yield Clause("system", truth, f"the platform is {environment.platform or ' or '.join(systems)}")
    if environment.other_vendor and (when.driver or when.gpu):
        yield Clause("hardware", False, "torch is not built for NVIDIA GPUs")
    if when.driver:
        yield _version("hardware", "driver", environment.driver, (when.driver,))
    if when.gpu:
        yield _gpu(when.gpu, environment)
    if when.torch:
        yield from _torch(when.torch, environment)
    for name, settings in when.variables.items():
        yield _variable(name, alternatives(settings), environment)
    for key, values in when.job.items():
        yield _job(key, alternatives(values), job)
    if when.imports:
        yield _imports([canonicalize_name(name) for name in alternatives(when.imports)], environment, job)
    if when.uses_trainer is not None:
        clause = Clause("job", _uses_trainer(environment, job), "the job uses transformers' Trainer")
        yield clause if when.uses_trainer else _negated(clause, "the job has a training loop of its own")


def never_imports(package: str, environment: Environment, job: Job) -> bool:
    """Is the job known to do without this distribution, or without TRAINER?"""
    if environment.job_imports(package) is False:
        return True
    return package in _UNUSED_WITH_OWN_MODELS and framework_of(job.without_assumptions().facts).own_models


def _imports(packages: list[str], environment: Environment, job: Job) -> Clause:
    """With no script to read, the job is taken to be an ordinary fine-tune."""
    possible = [name for name in packages if not environment.lacks(name) and not never_imports(name, environment, job)]
    if imported := [name for name in possible if why_loaded(name, environment, job)]:
        return Clause("job", True, f"the job imports {imported[0]}")
    return Clause("job", None if possible else False, f"the job imports {' or '.join(possible or packages)}")


def _uses_trainer(environment: Environment, job: Job) -> bool | None:
    if never_imports(TRAINER, environment, job):
        return False
    uses_trainer = framework_of(job.without_assumptions().facts).uses_trainer
    return uses_trainer and environment.job_imports(TRAINER)


def _version(
    kind: Literal["package", "system", "hardware"], name: str, version: str | None, ranges: tuple[str, ...]
) -> Clause:
    places = {place(version, bounds) for bounds in ranges}
    if Placement.UNKNOWN in places:
        wanted = "installed" if ranges == ("*",) else " or ".join(ranges)
        return Clause(kind, None, f"{name} is {wanted}", name)
    at_bound = Placement.INSIDE not in places and Placement.AT_BOUND in places
    inexact = "a whole series" if series_of(version) else "a pre-release"
    doubt = f"{name} {version} is {inexact}, so it may lie on either side of the change" if at_bound else None
    return Clause(kind, places != {Placement.OUTSIDE}, f"{name} {version} is installed", name, doubt)


def _package(name: str, ranges: tuple[str, ...], environment: Environment) -> Clause:
    if environment.lacks(name):
        return Clause("package", False, f"{name} is not installed", name)
    return _version("package", name, environment.packages.get(name), ranges)


def _variable(name: str, settings: tuple[str, ...], environment: Environment) -> Clause:
    if environment.variables is None:
        return Clause("system", None, f"{name}={'/'.join(settings)}")
    value = environment.variables.get(name, "")
    return Clause("system", value.lower() in map(str.lower, settings), f"{name}={value}")


def _describe(gpu: Gpu) -> str:
    capability = f", of compute capability {gpu.compute_capability}," if gpu.compute_capability else ""
    return f"{gpu.name}{capability} is visible"


def _some_gpu(truths: list[bool | None], environment: Environment, condition: str) -> Clause:
    """The clause that at least one visible GPU meets a condition."""
    if environment.gpus and True in truths:
        doubt = _ORDER_DOUBT if environment.gpu_order_uncertain else None
        return Clause("hardware", True, _describe(environment.gpus[truths.index(True)]), doubt=doubt)
    return Clause("hardware", None if environment.gpus is None or None in truths else False, condition)


def _negated(clause: Clause, text: str) -> Clause:
    return Clause(clause.kind, None if clause.truth is None else not clause.truth, text)


def _gpu(condition: GpuCondition, environment: Environment) -> Clause:
    def meets(gpu: Gpu) -> bool | None:
        if condition.name and condition.name.lower() not in gpu.name.lower():
            return False
        if condition.capability is None:
            return True
        return _version("hardware", "", gpu.compute_capability, (condition.capability,)).truth

    wanted = " ".join(
        filter(None, [condition.name, "GPU", condition.capability and f"of capability {condition.capability}"])
    )
    clause = _some_gpu([meets(gpu) for gpu in environment.gpus or ()], environment, f"a {wanted} is visible")
    return _negated(clause, f"no {wanted} is visible") if condition.present is False else clause


def _torch(condition: TorchCondition, environment: Environment) -> Iterator[Clause]:
    build = environment.torch_build
    torch = f"torch {environment.packages.get('torch', '')}".strip()
    if build is None:
        yield Clause("system", False if environment.lacks("torch") else None, "torch is such a build")
        return
    if condition.backend:
        yield Clause("system", build.backend == condition.backend, f"{torch} is a {build.backend.upper()} build")
    if (condition.cuda, condition.runs_on_driver, condition.runs_on_gpus) == (None, None, None):
        return
    if build.backend != "cuda" or build.version is None:
        yield Clause("system", None if build.backend == "cuda" else False, "torch is built for such a CUDA")
        return
    truth = _version("system", "CUDA", build.version, (condition.cuda or "*",)).truth
    yield Clause("system", truth, f"{torch} is built for CUDA {build.version}")
    if condition.runs_on_driver is not None:
        clause = _driver_too_old(build.version, environment)
        yield _negated(clause, "the driver runs torch's CUDA") if condition.runs_on_driver else clause
    if condition.runs_on_gpus is not None:
        clause = _gpu_without_kernels(build.architectures, environment)
        yield _negated(clause, "torch has kernels for each GPU") if condition.runs_on_gpus else clause


def _driver_too_old(cuda: str, environment: Environment) -> Clause:
    runs = driver_runs(environment, cuda)
    if runs is None:
        return Clause("hardware", None, "the driver is too old for it")
    floor = driver_floor(cuda)
    needs = f"that CUDA needs {floor} or newer" if floor else f"it supports CUDA {environment.driver_cuda}"
    doubt = None
    if compat_may_help(environment, cuda):
        doubt = f"a cuda-compat library ({environment.compat_driver}) is on disk, and helps if it is on LD_LIBRARY_PATH"
    return Clause("hardware", not runs, f"the driver is {environment.driver}; {needs}", doubt=doubt)


def _gpu_without_kernels(architectures: tuple[str, ...] | None, environment: Environment) -> Clause:
    truths = [
        not has_kernels(architectures, gpu.compute_capability) if architectures and gpu.compute_capability else None
        for gpu in environment.gpus or ()
    ]
    clause = _some_gpu(truths, environment, "a GPU is outside its architectures")
    return clause._replace(text=f"{clause.text}; torch has {' '.join(architectures or ())}") if clause.truth else clause


def _job(key: str, wanted: tuple[Value, ...], job: Job) -> Clause:
    if key == "zero_stage" and key not in job.facts and job.facts.get("distributed", "deepspeed") != "deepspeed":
        return Clause("job", False, "the job does not use DeepSpeed", key)
    if key not in job.facts:
        values = "/".join(map(spell, wanted))
        return Clause("job", None, f"{key}{'' if is_range(key, wanted[0]) else '='}{values}", key)
    fact = job.facts[key]
    meanings = [spell(fact).lower()]
    if key == "framework" and not framework_named(fact).known_to_rules:
        meanings.append(OTHER)
    truth = any(
        place(str(fact), str(value)) is Placement.INSIDE
        if is_range(key, value)
        else spell(parse_fact(key, value)).lower() in meanings
        for value in wanted
    )
    doubt = f"{key} is only assumed" if key in job.assumed else None
    return Clause("job", truth, job.cited(key), key, doubt)
