"""Runs probes within the time limit, and looks into a failure."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from envdoctor.failures.probe_findings import is_established, is_explained
from envdoctor.frameworks import framework_of
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult, Status
from envdoctor.model.rule import Rules
from envdoctor.probing.bisect import investigate
from envdoctor.probing.plan import Step
from envdoctor.probing.retries import Retry, second_try
from envdoctor.probing.worker import Worker
from envdoctor.probing.workspace import Site

Progress = Callable[[str], None]
_USUAL_LIMIT_SECONDS = 60.0


class Run(NamedTuple):
    results: list[ProbeResult]
    lasting: list[ProbeResult]  # the new ones that may be kept


def run_in_turn(
    steps: list[Step], earlier: list[ProbeResult], job: Job, site: Site, deadline: float, progress: Progress
) -> Run:
    """The run goes on from the `earlier` results, which were kept, and includes them."""
    patience = max(_USUAL_LIMIT_SECONDS, (deadline - time.monotonic()) / 5)
    results = list(earlier)
    lasting: list[ProbeResult] = []
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(site, gpu)) for gpu in range(len(site.gpus) or 1)]
        for number, step in enumerate(steps, start=1):
            progress(f"Probe {number} of {len(steps)}: {step.name}")
            left = deadline - time.monotonic()
            if obstacle := _obstacle(step, results, workers[0].device):
                results.append(_not_run(step, workers[0], "skipped", _reason(obstacle)))
                lasting += results[-1:] if obstacle in (*earlier, *lasting) else []
            elif left <= 0:
                results.append(_not_run(step, workers[0], "timeout", "--timeout was reached first"))
            else:
                if step.spec.with_a_job and framework_of(job.facts).rehearsal.import_first:
                    workers[0].stop()  # it must be imported before the libraries that it patches
                # A hang must leave time for the other probes, unless all of them wait for this one.
                limit = left if number in (1, len(steps)) else min(left / 2, patience)
                used = workers if step.spec.each_gpu else workers[:1]
                results += _run(step, used, job, time.monotonic() + limit)
                lasting += results[-len(used) :] if all(worker.lasting for worker in used) else []
    return Run(results, lasting)


def with_retries(
    results: list[ProbeResult],
    steps: list[Step],
    environment: Environment,
    job: Job,
    rules: Rules,
    site: Site,
    deadline: float,
    progress: Progress,
) -> list[ProbeResult]:
    """Tries each failure that would be an error again, and then looks for the cause of one that has repeated."""
    # A change that hides a library must not pass for a cure.
    base = packages_with(Trait.BASE)
    required = tuple(name for name in base if name in environment.packages and environment.job_imports(name))

    def settled(step: Step, old: ProbeResult, new: ProbeResult) -> list[ProbeResult]:
        """The results with the new one in place of the old, and with the probes that the old one held up."""
        changed = [new if each is old else each for each in results]
        if new.status != "passed":
            return changed
        skipped = {each.name for each in changed if each.status == "skipped"}
        held_up = [later for later in steps[steps.index(step) + 1 :] if later.name in skipped]
        earlier = [each for each in changed if each.name not in {later.name for later in held_up}]
        return run_in_turn(held_up, earlier, job, site, deadline, progress).results

    repeated: list[tuple[Step, ProbeResult]] = []
    for step in steps:
        for result in [each for each in results if each.name == step.name and each.needed]:
            if result.failure or result.hung_in_nccl:
                established = is_established(result, rules, environment, job)
                outcome, repeats = second_try(Retry(step, result, job, site, deadline, progress), established)
                results = settled(step, result, outcome)
                if repeats and not is_explained(result, rules, environment, job):
                    repeated.append((step, outcome))
    if not repeated:
        return results
    # One failure is worth the time: the job's own if there is one, as it can be taken apart, else the first.
    step, result = min(repeated, key=lambda each: not each[0].spec.with_a_job)
    retry = Retry(step, result, job, site._replace(required=required), deadline, progress)
    return settled(step, result, investigate(retry, environment.user_site))


def _run(step: Step, workers: list[Worker], job: Job, deadline: float) -> list[ProbeResult]:
    for worker in workers:
        worker.begin(step, job, deadline)
    results = [worker.finish(step) for worker in workers]
    for worker in workers[1:]:
        worker.stop()
    return results


def _obstacle(step: Step, results: list[ProbeResult], device: str) -> ProbeResult | None:
    for result in results:
        if result.name in step.spec.after and result.device in (device, "cpu") and result.status != "passed":
            return result
    return None


def _reason(obstacle: ProbeResult) -> str:
    if obstacle.status == "skipped":
        return obstacle.detail
    return f"{obstacle.name} {'failed' if obstacle.status == 'failed' else 'timed out'}"


def _not_run(step: Step, worker: Worker, status: Status, reason: str) -> ProbeResult:
    return ProbeResult(name=step.name, status=status, device=worker.device, detail=reason, needed=step.needed)
