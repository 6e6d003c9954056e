"""Which probes a job gets."""

from collections.abc import Collection
from typing import NamedTuple

from envdoctor.frameworks import framework_of
from envdoctor.model.environment import TRAINER, Environment
from envdoctor.model.job import Job
from envdoctor.rulebook.conditions import judge
from envdoctor.rulebook.probe_specs import ProbeSpec, probe_specs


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
        if spec.quantizes and framework_of(job.without_assumptions().facts).own_adapters:
            truth = False
        # With no job anything might be needed; with one, only what some fact of it points at.
        might = truth is None and spec.default and (not job.facts or bool(judgement.met))
        used = _job_uses_what_it_tries(spec, environment, job)
        if used is False:
            truth = might = False
        elif used is None:
            truth, might = None, bool(truth) or might
        chosen = name in requested if requested else truth or might
        if chosen or any(name in specs[later].after for later in needed):
            needed[name] = bool(truth) or name in requested
    return [Step(name, spec, needed[name]) for name, spec in specs.items() if name in needed]


def _job_uses_what_it_tries(spec: ProbeSpec, environment: Environment, job: Job) -> bool | None:
    """None if that is not known: the probe then runs, and its failure is a warning."""
    library = spec.uses
    if spec.with_a_job:  # the rehearsal does without what the job is known not to import
        library = next((each for each in (TRAINER, "transformers") if environment.job_imports(each) is not False), None)
    if library is None:
        return True
    imported, framework = environment.job_imports(library), framework_of(job.facts)
    own_training = framework.own_models or (library == TRAINER and not framework.uses_trainer)
    # Probes train quantized weights through peft.
    own_adapters = job.facts.get("quantization", "none") != "none" and not environment.job_imports("peft")
    return None if imported and (own_training or own_adapters) else imported
