"""The check of whether the job fits in memory. A toy model cannot show that, so it is calculated."""

from collections.abc import Iterable, Sequence

from envdoctor.model.check import Check, Context
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding
from envdoctor.model.job import Job


def memory_findings(environment: Environment, job: Job) -> list[Finding]:
    """Returns the finding for a job that may not fit, or none."""
    if not environment.gpus or ("parameters" not in job.facts and job.model is None):
        return []
    from envdoctor.memory.findings import memory_finding  # most checks end above, and need not load the estimate

    finding = memory_finding(environment, job)
    return [finding] if finding else []


def _check_memory(context: Context, _earlier: Sequence[Finding]) -> Iterable[Finding]:
    return memory_findings(context.environment, context.job)


MEMORY = Check(
    subject="memory",
    run=_check_memory,
    ids=frozenset({"job-cannot-fit-gpu", "job-cannot-fit-host", "activations-may-not-fit"}),
)
