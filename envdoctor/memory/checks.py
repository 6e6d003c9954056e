"""Will the job fit in memory? A toy model cannot show that, so it is calculated."""

from collections.abc import Iterator, Sequence

from envdoctor.memory.estimate import Footprint, footprint
from envdoctor.memory.workload import changed, count, strategy
from envdoctor.model.architecture import parameter_count
from envdoctor.model.check import Check, Context
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Severity
from envdoctor.model.job import Job, Value


def memory_findings(environment: Environment, job: Job) -> Iterator[Finding]:
    if "parameters" not in job.facts and job.model and (parameters := parameter_count(job.model.config)):
        job = job.over(Job.stated_by(job.model.source, {"parameters": parameters}))
    if not _can_tell(environment, job):
        return
    from envdoctor.memory.messages import (
        cannot_fit,  # most checks end above, and need not load these
        crowded,
    )

    as_full = "peft" not in job.facts and job.facts.get("quantization", "none") == "none"
    intended = changed(job, {"peft": job.facts.get("peft", "none" if as_full else "lora")})

    # From the reading that flatters the job most to the plainest: the first that does not fit is reported.
    readings: tuple[tuple[Job, bool, Severity], ...] = (
        (_at_best(environment, job, usual=False), False, "error"),
        (_at_best(environment, intended, usual=False), False, "warning"),
        (_at_best(environment, intended, usual=True), True, "warning"),
        (intended, True, "info"),
    )
    for reading, usual, severity in readings:
        need = footprint(environment, reading, usual=usual)
        if need.overflows_gpu or need.overflows_host(environment):
            if severity == "error" and not _beyond_doubt(environment, job, need):
                severity = "warning"
            yield cannot_fit(environment, job, reading, need, severity, intended)
            return
    reading = changed(intended, {"gradient_checkpointing": job.facts.get("gradient_checkpointing", True)})
    if footprint(environment, _at_best(environment, reading, usual=True), usual=True).load > 1:
        yield crowded(environment, job, reading, intended)


def _can_tell(environment: Environment, job: Job) -> bool:
    sizes_known = bool(environment.gpus) and all(gpu.memory_mib for gpu in environment.gpus or ())
    on_cpu = job.asks_for_cpu or job.facts.get("device_map") == "cpu"
    return sizes_known and bool(count(job, "parameters", 0)) and not on_cpu


def _at_best(environment: Environment, job: Job, *, usual: bool) -> Job:
    """The job with its unknown facts at the values that take least memory."""
    small: dict[str, Value] = {} if job.facts.get("peft") == "none" else {"peft": "lora", "quantization": "4bit"}
    placements: list[dict[str, Value]] = [{}, {"device_map": "auto"}]
    if strategy(job) == "deepspeed":
        placements.append({"zero_stage": 3})
    elif "distributed" not in job.facts:
        placements += [{"distributed": "fsdp"}, {"distributed": "deepspeed", "zero_stage": 3}]

    def strain(reading: Job) -> tuple[bool, bool, float]:
        need = footprint(environment, reading, usual=usual)
        return need.overflows_gpu, need.overflows_host(environment), need.load

    return min((changed(job, small | placement | job.facts) for placement in placements), key=strain)


def _beyond_doubt(environment: Environment, job: Job, need: Footprint) -> bool:
    if not need.overflows_gpu and strategy(job) == "deepspeed" and need.workload.stage == 3:
        return False  # ZeRO-3 can offload to NVMe instead, and no fact tells the two apart
    stated = job.without_assumptions()
    if stated.is_uncounted or not _can_tell(environment, stated):
        return False
    least = footprint(environment, _at_best(environment, stated, usual=False), usual=False)
    return least.overflows_gpu or least.overflows_host(environment)


def _check_memory(context: Context, _earlier: Sequence[Finding]) -> Iterator[Finding]:
    return memory_findings(context.environment, context.job)


MEMORY = Check(
    subject="memory",
    run=_check_memory,
    ids=frozenset({"job-cannot-fit-gpu", "job-cannot-fit-host", "activations-may-not-fit"}),
)
