"""Gets the result of each planned probe: from an earlier run, from another task's, or by running it."""

import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path

from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult
from envdoctor.model.rule import Rules
from envdoctor.probing.cache import Kept, keep, recall
from envdoctor.probing.fingerprint import fingerprint
from envdoctor.probing.limits import current_limits
from envdoctor.probing.loaded_files import read_footprint
from envdoctor.probing.plan import Step, plan
from envdoctor.runtime.cache import NO_CACHE, Cache
from envdoctor.runtime.lock import single_flight


def rehearse(
    environment: Environment,
    job: Job,
    requested: Collection[str],
    rules: Rules,
    deadline: float,
    progress: Callable[[str], None],
    cache: Cache = NO_CACHE,
) -> list[ProbeResult]:
    steps = plan(environment, job, requested)
    folder, limits = _folder(cache, environment, job, steps, rules, deadline), current_limits(environment)
    kept = recall(folder, limits) if folder else Kept()
    with ExitStack() as turn, ExitStack() as scratch:
        if folder and _missing(steps, kept):
            # Half of the time is held back for a run of our own.
            patience = (time.monotonic() + deadline) / 2
            lock = folder.with_suffix(".lock")
            turn.enter_context(single_flight(lock, patience, lambda: progress("Waiting for another task's probes")))
            kept = recall(folder, limits)
        results = [result for step in steps for result in kept.of(step.name, step.needed)]
        if not (missing := _missing(steps, kept)):
            return results

        from envdoctor.probing.runner import run_in_turn, with_retries
        from envdoctor.probing.workspace import site_for

        try:
            site, started = scratch.enter_context(site_for(environment)), time.time_ns()
        except EnvdoctorError as error:
            results += [ProbeResult(name=s.name, status="skipped", detail=str(error), needed=s.needed) for s in missing]
            return _in_order(results, steps)
        run = run_in_turn(missing, results, job, site, deadline, progress)
        lasting = (*kept.results, *run.lasting)
        # A GPU that NVML does not know, and that torch could not find, may be back next time.
        gpu_missed = site.target == "any" and environment.gpus is None and {each.device for each in lasting} == {"cpu"}
        if folder and run.lasting and not gpu_missed and (footprint := read_footprint(site.scratch)):
            keep(folder, Kept(lasting, footprint | kept.footprint), limits, started)
        turn.close()
        results = with_retries(run.results, missing, environment, job, rules, site, deadline, progress)
    return _in_order(results, steps)


def _in_order(results: list[ProbeResult], steps: list[Step]) -> list[ProbeResult]:
    return [result for step in steps for result in results if result.name == step.name]


def _folder(
    cache: Cache, environment: Environment, job: Job, steps: list[Step], rules: Rules, deadline: float
) -> Path | None:
    try:
        if cache.folder and (key := fingerprint(environment, job, steps, rules, deadline)):
            return cache.folder / "probes" / key
    except (OSError, TypeError):  # the working directory is gone, or a config has keys that JSON cannot have
        pass
    return None


def _missing(steps: list[Step], kept: Kept) -> list[Step]:
    return [step for step in steps if not kept.of(step.name, step.needed)]
