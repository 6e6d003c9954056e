"""Reasons why a shipped rule whose conditions hold may still spare the job. Each keeps it from being an error."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from envdoctor.diagnose.rules.clauses import job_imports
from envdoctor.diagnose.rules.conditions import Judgement, judge
from envdoctor.knowledge.rule import Rule
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.model.versions import parse_version

# Those whose functions `import unsloth` replaces, or whose files it rewrites, in unsloth 2026.8 and its unsloth-zoo.
PATCHED_BY_UNSLOTH = frozenset(
    ("accelerate", "bitsandbytes", "peft", "torchao", "transformers", "triton", "trl", "vllm", "xformers")
)
_COMMIT_TAG = re.compile(r"(^|\.)(g|git)?[0-9a-f]{7,40}($|\.)")  # as in deepspeed 0.14.1+3f9c2ab
_LAST = 10**9  # stands for the highest number in one place of a version


def implicit_doubts(rule: Rule, judgement: Judgement, environment: Environment, job: Job) -> Iterator[str]:
    """The doubts about a rule that is true, as evidence."""

    def holds_in(variant: Environment) -> bool:
        return judge(rule.when, variant, job, rule.unless).truth is True

    packages = [
        clause.subject
        for clause in judgement.met
        if clause.kind == "package" and clause.subject in environment.packages and not clause.doubt
    ]
    for name in dict.fromkeys(packages):
        version = environment.packages[name]
        variants = (environment.packages | {name: each} for each in possible_releases(name, environment))
        if not all(holds_in(replace(environment, packages=each)) for each in variants):
            yield f"{name} {version} was built between releases, so it may lie on either side of the change"
        if job_imports(name, environment, job) is False:
            yield f"the job does not import {name}"

    # An excuse that fell just short of certain, as by a pre-release at its bound.
    if rule.unless and (excuse := judge(rule.unless, environment, job)).truth:
        yield from excuse.doubts

    on_gpu = any(clause.kind == "hardware" for clause in judgement.met)
    gpus = environment.gpus or ()
    if on_gpu and not _uses_every_gpu(environment, job):
        spared = [gpu for gpu in gpus if not holds_in(replace(environment, gpus=(gpu,)))]
        if spared:
            yield f"the job may run on the {spared[0].name}, which is not affected"

    patched = sorted(PATCHED_BY_UNSLOTH.intersection(packages))
    # No patch changes what a GPU can run, and a rule about Unsloth has allowed for its patches already.
    about_unsloth = "unsloth" in packages or "unsloth-zoo" in packages
    if patched and not on_gpu and not about_unsloth and _may_use_unsloth(environment, job):
        yield f"Unsloth patches {' and '.join(patched)} as it is imported, and may undo this"


def possible_releases(name: str, environment: Environment) -> list[str]:
    """The releases at both ends of the stretch of history that a build from source may hold; empty for a release.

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
        earliest = (max(major - 1, 0), _LAST, 0)
    latest = (major, minor, 0) if version.is_prerelease and not micro else (major, minor + 1, 0)
    return [".".join(map(str, release)) for release in (earliest, latest)]


def _uses_every_gpu(environment: Environment, job: Job) -> bool:
    facts = job.without_assumptions().facts
    per_node = int(facts.get("processes", 1)) // int(facts.get("nodes", 1))
    return max(per_node, 1) >= len(environment.gpus or ())


def _may_use_unsloth(environment: Environment, job: Job) -> bool:
    if framework := job.without_assumptions().facts.get("framework"):
        return framework == "unsloth" or "unsloth" in (environment.imported or ())
    return job.facts.get("framework") == "unsloth" or (
        "unsloth" in environment.packages and job_imports("unsloth", environment, job) is not False
    )
