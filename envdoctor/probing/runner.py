"""Runs probes in order within the timeout, and retries those that fail."""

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
from envdoctor.probing.bisect import find_cause
from envdoctor.probing.plan import PlannedProbe
from envdoctor.probing.retries import Retry, confirm_failure
from envdoctor.probing.worker import Worker
from envdoctor.probing.workspace import ProbeWorkspace

_PROBE_TIMEOUT_SECONDS = 60.0  # or a fifth of the time that is left, if that is longer


class RunResults(NamedTuple):
    """The results of one pass over the probes."""

    results: list[ProbeResult]  # the earlier ones too
    cacheable: list[ProbeResult]  # those of the new ones that may be cached


class ProbeRunner(NamedTuple):
    """Runs probes for one job, in one workspace."""

    job: Job
    workspace: ProbeWorkspace
    deadline: float
    progress: Callable[[str], None]

    def run(self, probes: list[PlannedProbe], earlier: list[ProbeResult]) -> RunResults:
        """Runs the probes in order. `earlier` has the results of other probes, which may be their prerequisites."""
        probe_timeout = max(_PROBE_TIMEOUT_SECONDS, (self.deadline - time.monotonic()) / 5)
        results = list(earlier)
        cacheable: list[ProbeResult] = []
        with ExitStack() as stack:
            workers = [stack.enter_context(Worker(self.workspace, gpu)) for gpu in range(len(self.workspace.gpus) or 1)]
            for number, probe in enumerate(probes, start=1):
                self.progress(f"Probe {number} of {len(probes)}: {probe.name}")
                seconds, device = self.deadline - time.monotonic(), workers[0].device
                if prerequisite := _unmet_prerequisite(probe, results, device):
                    skip = _not_run(probe, device, "skipped", _skip_reason(prerequisite))
                    results.append(skip)
                    if prerequisite in (*earlier, *cacheable):
                        cacheable.append(skip)
                elif seconds <= 0:
                    results.append(_not_run(probe, device, "timeout", "--timeout was reached first"))
                else:
                    # A hang must leave time for the other probes. All wait for the first, and none for the last.
                    if 1 < number < len(probes):
                        seconds = min(seconds / 2, probe_timeout)
                    used = workers if probe.spec.each_gpu else workers[:1]
                    new = self._run_on(used, probe, time.monotonic() + seconds)
                    results += new
                    if all(worker.last_result_cacheable for worker in used):
                        cacheable += new
        return RunResults(results, cacheable)

    def _run_on(self, workers: list[Worker], probe: PlannedProbe, deadline: float) -> list[ProbeResult]:
        """Runs one probe on these workers at the same time. Only the first worker is left running."""
        if probe.spec.with_a_job and framework_of(self.job.facts).rehearsal.import_first:
            workers[0].stop()  # the framework must be imported before the libraries that it patches
        for worker in workers:
            worker.begin(probe, self.job, deadline)
        results = [worker.finish(probe) for worker in workers]
        for worker in workers[1:]:
            worker.stop()
        return results

    def retry_failures(
        self, results: list[ProbeResult], probes: list[PlannedProbe], environment: Environment, rules: Rules
    ) -> list[ProbeResult]:
        """Retries each failure that would be an error, and looks for the cause of one that repeats unexplained."""
        unexplained: list[tuple[PlannedProbe, ProbeResult]] = []
        for probe in probes:
            needed = [result for result in results if result.name == probe.name and result.needed]
            for result in needed:
                if result.failure or result.hung_in_nccl:
                    retry = Retry(probe, result, self.job, self.workspace, self.deadline, self.progress)
                    established = is_established(result, rules, environment, self.job)
                    final, repeated = confirm_failure(retry, cause_established=established)
                    results = self._replace_result(results, result, final, probes[probes.index(probe) + 1 :])
                    if repeated and not is_explained(result, rules, environment, self.job):
                        unexplained.append((probe, final))
        if not unexplained:
            return results

        # There is time to bisect one failure: the rehearsal's, whose settings can be turned off, or else the first.
        rehearsals = [(probe, result) for probe, result in unexplained if probe.spec.with_a_job]
        probe, result = (rehearsals or unexplained)[0]
        # A change that hides a library must not pass for a fix.
        base = packages_with(Trait.BASE)
        required = tuple(name for name in base if name in environment.packages and environment.job_imports(name))
        retry = Retry(probe, result, self.job, self.workspace._replace(required=required), self.deadline, self.progress)
        final = find_cause(retry, has_user_site=environment.user_site)
        return self._replace_result(results, result, final, probes[probes.index(probe) + 1 :])

    def _replace_result(
        self, results: list[ProbeResult], old: ProbeResult, new: ProbeResult, later_probes: list[PlannedProbe]
    ) -> list[ProbeResult]:
        """Puts the new result in place of the old. If it is a pass, the later probes that were skipped are run."""
        results = [new if result is old else result for result in results]
        if new.status != "passed":
            return results
        skipped = {result.name for result in results if result.status == "skipped"}
        to_run = [probe for probe in later_probes if probe.name in skipped]
        names = {probe.name for probe in to_run}
        return self.run(to_run, [result for result in results if result.name not in names]).results


def _unmet_prerequisite(probe: PlannedProbe, results: list[ProbeResult], device: str) -> ProbeResult | None:
    """Returns the result of a probe that had to pass on this device first, and did not."""
    for result in results:
        if result.name in probe.spec.after and result.device in (device, "cpu") and result.status != "passed":
            return result
    return None


def _skip_reason(prerequisite: ProbeResult) -> str:
    if prerequisite.status == "skipped":
        return prerequisite.detail
    return f"{prerequisite.name} {'failed' if prerequisite.status == 'failed' else 'timed out'}"


def _not_run(probe: PlannedProbe, device: str, status: Status, reason: str) -> ProbeResult:
    return ProbeResult(name=probe.name, status=status, device=device, detail=reason, needed=probe.needed)
