"""Which probes a job gets."""

from collections.abc import Collection
from typing import NamedTuple

from envdoctor.diagnose.rules.conditions import judge
from envdoctor.knowledge.probes import ProbeSpec, probe_specs
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job


class Step(NamedTuple):
    name: str
    spec: ProbeSpec
    needed: bool


def plan(environment: Environment, job: Job, requested: Collection[str]) -> list[Step]:
    """The requested probes, or else those that the job needs or might need, with their prerequisites."""
    specs = probe_specs()
    needed: dict[str, bool] = {}
    for name, spec in reversed(specs.items()):
        judgement = judge(spec.when, environment, job, spec.unless)
        truth = bool(job.facts) if spec.with_a_job else judgement.truth
        # With no job anything might be needed; with one, only what some fact of it points at.
        might = truth is None and spec.default and (not job.facts or bool(judgement.met))
        chosen = name in requested if requested else truth or might
        if chosen or any(name in specs[later].after for later in needed):
            needed[name] = bool(truth) or name in requested
    return [Step(name, spec, needed[name]) for name, spec in specs.items() if name in needed]
