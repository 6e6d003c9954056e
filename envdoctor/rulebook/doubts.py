"""Finds reasons why a shipped rule whose conditions hold may still not affect the job. Any one rules out an error."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.frameworks import PATCHING_FRAMEWORKS
from envdoctor.frameworks.shared.framework import Framework
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.model.rule import Rule
from envdoctor.model.versions import parse_version
from envdoctor.rulebook.clauses import never_imports
from envdoctor.rulebook.conditions import Judgement, judge

_COMMIT_TAG = re.compile(r"(^|\.)(g|git)?[0-9a-f]{7,40}($|\.)")  # as in deepspeed 0.14.1+3f9c2ab
_NVIDIA_BUILD = re.compile(r"a0\+[0-9a-f]{7}|\.nv\d\d")  # 2.1.0a0+32f93b1, 2.5.0a0+872d972e41.nv24.8
_HIGHEST = 10**9  # stands for the highest number in one place of a version


class Doubts(NamedTuple):
    """The doubts about one rule, each as a line of evidence."""

    version: list[str]  # the installed code may not have the fault
    reachability: list[str]  # the job may not run that code
    other: list[str]


def concerns_unused_package(rule: Rule, judgement: Judgement, environment: Environment, job: Job) -> bool:
    """Returns whether the rule holds only because of a package that the job is known not to import."""
    unused = [name for name in _packages_met(judgement, environment) if never_imports(name, environment, job)]
    return bool(unused) and not _holds(rule, _without(unused, environment), job)


def find_doubts(rule: Rule, judgement: Judgement, environment: Environment, job: Job) -> Doubts:
    """Returns the doubts about a rule whose conditions hold."""
    return Doubts(
        list(_version_doubts(rule, judgement, environment, job)),
        [*_import_doubts(rule, judgement, environment, job), *_cpu_doubts(judgement, job)],
        [
            *_exemption_doubts(rule, environment, job),
            *_gpu_doubts(rule, environment, job),
            *_container_doubts(rule, environment),
            *_patch_doubts(judgement, environment, job),
        ],
    )


def possible_releases(name: str, environment: Environment) -> list[str]:
    """Returns the earliest and the latest release whose code a build from source may have, or none for a release.

    A main branch is numbered after the last release or the next one, and the next may turn out to be a minor release.
    """
    version, origin = parse_version(environment.packages[name]), environment.origins.get(name)
    if version is None:
        return []
    from_checkout = origin is not None and origin.kind in ("git", "editable")
    if not (version.is_prerelease or from_checkout or _COMMIT_TAG.search(version.local or "")):
        return []
    major, minor, micro = version.major, version.minor, version.micro
    if micro:
        earliest = (major, minor, micro - 1)
    elif minor:
        earliest = (major, minor - 1, 0)
    else:
        earliest = (max(major - 1, 0), _HIGHEST if major else 0, 0)
    latest = (major, minor, 0) if version.is_prerelease and not micro else (major, minor + 1, 0)
    return [".".join(map(str, release)) for release in (earliest, latest)]


def _holds(rule: Rule, environment: Environment, job: Job) -> bool:
    return judge(rule.when, environment, job, rule.unless).truth is True


def _packages_met(judgement: Judgement, environment: Environment) -> list[str]:
    """Returns the installed packages whose conditions were met."""
    names = (clause.subject for clause in judgement.met if clause.kind == "package")
    return [name for name in dict.fromkeys(names) if name in environment.packages]


def _without(names: list[str], environment: Environment) -> Environment:
    packages = {name: version for name, version in environment.packages.items() if name not in names}
    return replace(environment, packages=packages)


def _version_doubts(rule: Rule, judgement: Judgement, environment: Environment, job: Job) -> Iterator[str]:
    at_bound = {clause.subject: clause.doubt for clause in judgement.met if clause.kind == "package" and clause.doubt}
    yield from at_bound.values()
    for name in _packages_met(judgement, environment):
        if name in at_bound:
            continue
        variants = [environment.packages | {name: release} for release in possible_releases(name, environment)]
        if not all(_holds(rule, replace(environment, packages=packages), job) for packages in variants):
            yield f"{name} {environment.packages[name]} was built between releases, so it may or may not be affected"


def _import_doubts(rule: Rule, judgement: Judgement, environment: Environment, job: Job) -> Iterator[str]:
    maybe_imported = [name for name in _packages_met(judgement, environment) if environment.job_imports(name) is None]
    if maybe_imported and not _holds(rule, _without(maybe_imported, environment), job):
        yield f"this applies only if the job imports {' and '.join(maybe_imported)}"


def _cpu_doubts(judgement: Judgement, job: Job) -> Iterator[str]:
    if job.asks_for_cpu and any(clause.kind == "hardware" for clause in judgement.met):
        yield "the job asks for the CPU, so the GPU may not matter"


def _exemption_doubts(rule: Rule, environment: Environment, job: Job) -> list[str]:
    """Returns why an `unless` that holds is not certain: it rests on an assumed fact, or a pre-release at its bound."""
    if rule.unless and (exemption := judge(rule.unless, environment, job)).truth:
        return exemption.doubts
    return []


def _gpu_doubts(rule: Rule, environment: Environment, job: Job) -> Iterator[str]:
    """Yields a doubt if the job uses only some of the GPUs, and one of them is not affected."""
    gpus, facts = environment.gpus or (), job.without_assumptions().facts
    processes_per_node = int(facts.get("processes", 1)) // int(facts.get("nodes", 1))
    if max(processes_per_node, 1) < len(gpus):
        unaffected = [gpu for gpu in dict.fromkeys(gpus) if not _holds(rule, replace(environment, gpus=(gpu,)), job)]
        if unaffected:
            yield f"the job may use only the {unaffected[0].name}, which is not affected"


def _container_doubts(rule: Rule, environment: Environment) -> Iterator[str]:
    """Yields a doubt for a paste from an NVIDIA container, whose forward-compatibility libcuda it does not show."""
    if rule.when.torch is None or rule.when.torch.runs_on_driver is not False or environment.interpreter:
        return
    geforce = any("geforce" in gpu.name.lower() for gpu in environment.gpus or ())  # these refuse that library
    if _NVIDIA_BUILD.search(environment.packages.get("torch", "")) and not geforce:
        yield "torch seems to come from an NVIDIA container, whose cuda-compat library can work with an older driver"


def _patch_doubts(judgement: Judgement, environment: Environment, job: Job) -> Iterator[str]:
    """Yields a doubt for each framework that patches the faulty library as it is imported."""
    if any(clause.kind == "hardware" for clause in judgement.met):
        return  # no patch changes what a GPU can run
    packages = _packages_met(judgement, environment)
    for framework in PATCHING_FRAMEWORKS:
        # A rule that names the framework has allowed for its patches.
        names_framework = not set(packages).isdisjoint(framework.packages)
        if framework.patches and not names_framework and _may_use(framework, environment, job):
            patched = [name for name in packages if name.replace("-", "_") in framework.patches.patched]
            if patched:
                yield f"{framework.title} patches {' and '.join(patched)} as it is imported, which may fix this"


def _may_use(framework: Framework, environment: Environment, job: Job) -> bool:
    if job.facts.get("framework") == framework.name or framework.package in (environment.imported or ()):
        return True
    if "framework" in job.without_assumptions().facts:
        return False
    return framework.package in environment.packages and environment.job_imports(framework.package) is not False
