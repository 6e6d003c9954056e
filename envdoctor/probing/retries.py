"""Tries a failed probe once more before the job is blamed: the failure may be a fluke, or the probe's own choice."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from envdoctor.model.job import OTHER, Job, Value
from envdoctor.model.probe import ProbeResult
from envdoctor.probing.plan import Step
from envdoctor.probing.worker import Worker
from envdoctor.probing.workspace import Site

# What a probe uses where the job does not say, and the plainest choice in its place.
_GUESSES: dict[str, tuple[Value, Value]] = {
    "peft": ("lora", "none"),
    "trainer": ("sft", OTHER),
    "gradient_checkpointing": (True, False),
}


class Retry:
    """Runs the probe of a result again, in a new worker on the same GPU."""

    def __init__(
        self, step: Step, result: ProbeResult, job: Job, site: Site, deadline: float, progress: Callable[[str], None]
    ) -> None:
        self.step, self.result, self.job, self.site = step, result, job, site
        self.deadline, self.progress = deadline, progress

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def worker(self, variables: dict[str, str | None] | None = None) -> Worker:
        return Worker(self.site, int(self.result.device.partition(":")[2] or 0), variables)

    def run(
        self,
        variables: dict[str, str | None] | None = None,
        facts: dict[str, Value] | None = None,
        seconds: float = float("inf"),
    ) -> ProbeResult | None:
        """None if the time is up."""
        if self.seconds_left <= 0:
            return None
        job = replace(self.job, facts=self.job.facts | (facts or {}))
        with self.worker(variables) as worker:
            return worker.run(self.step, job, min(self.deadline, time.monotonic() + seconds))

    def repeats(self, again: ProbeResult | None) -> bool:
        """Did it go wrong in the same way?"""
        if again is None:
            return False
        if self.result.failure:
            return again.failure is not None and again.failure.root.exception == self.result.failure.root.exception
        return again.hung_in_nccl

    def passed_after_all(self, again: ProbeResult) -> ProbeResult:
        """A timeout that does not repeat was a slow start. A failure is worth a warning."""
        return replace(again, failed_once=self.result.failure)


def second_try(retry: Retry, established: bool) -> tuple[ProbeResult, bool]:
    """The result that stands, and whether it went wrong twice in the same way.

    `established`: the cause is known from the installed versions or files, so it cannot be a fluke.
    """
    result = retry.result
    # A hang must leave time for the other probes and the experiments.
    seconds = retry.seconds_left / (2 if result.failure else 3)
    if result.failure and (plain := _without_guesses(result, retry.job)):
        retry.progress(f"Trying {result.name} again without what the job does not ask for")
        again = retry.run(facts=plain, seconds=seconds)
        if again is None or again.status != "failed":
            return replace(result, needed=False), False
        if retry.repeats(again):
            return result, True
    if established:
        return result, False
    retry.progress(f"Trying {result.name} again")
    again = retry.run(seconds=seconds)
    if again and again.status == "passed":
        return retry.passed_after_all(again), False
    if again and again.status == "skipped":
        return again, False
    return result, retry.repeats(again)


def _without_guesses(result: ProbeResult, job: Job) -> dict[str, Value]:
    """With no job at all, the question is whether the usual fine-tune works, and nothing is a guess."""
    if not job.facts:
        return {}
    plain = {
        key: off
        for key, (guess, off) in _GUESSES.items()
        if key not in job.facts and result.exercised.get(key) == guess
    }
    if result.exercised.get("quantization", "none") != "none":
        plain.pop("peft", None)  # quantized weights train only through an adapter
    return plain
