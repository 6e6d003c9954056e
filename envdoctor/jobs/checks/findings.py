"""Findings about the job's configs themselves."""

from collections.abc import Iterator

from envdoctor.jobs.checks.accelerate import accelerate_findings
from envdoctor.jobs.checks.arguments import argument_findings
from envdoctor.jobs.checks.deepspeed import deepspeed_findings
from envdoctor.jobs.checks.model_support import model_findings
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import Job
from envdoctor.model.rule import Rules
from envdoctor.model.settings import RawConfigs, Vocabulary, text_in


def config_findings(
    setup: RawConfigs, job: Job, environment: Environment, vocabulary: Vocabulary, rules: Rules
) -> list[Finding]:
    return [
        *_stray_whitespace(setup),
        *accelerate_findings(setup, environment, vocabulary),
        *deepspeed_findings(setup, job),
        *argument_findings(setup, job, environment, rules),
        *_too_many_processes(setup, job, environment),
        *model_findings(setup, job, environment, vocabulary, rules),
    ]


def _stray_whitespace(setup: RawConfigs) -> Iterator[Finding]:
    if setup.whitespace_errors:
        yield Finding(
            id="config-stray-whitespace",
            severity="warning",
            certainty="likely",
            title="A config is laid out with something other than plain spaces",
            explanation="envdoctor read it as it looks, since copying often does this. "
            "If the job's own file is the same, its parser will refuse or misread it.",
            evidence=tuple(f"{each.place} has {each.value}" for each in setup.whitespace_errors),
            fixes=(Fix("Replace them with plain spaces"),),
        )


def _too_many_processes(setup: RawConfigs, job: Job, environment: Environment) -> Iterator[Finding]:
    if "processes" not in job.facts or job.asks_for_cpu or job.facts.get("distributed") in ("none", "other"):
        return
    if job.is_uncounted:
        return
    nodes = int(job.facts.get("nodes", 1))
    wanted = int(job.facts["processes"]) // nodes
    # With no GPU in sight this is a login node, and a scheduler's node may have more than this one.
    seen = 0 if setup.scheduled else len(environment.gpus or ())
    if limit := setup.gpu_limit:
        seen += environment.gpus_hidden if seen else 0  # the command's own list replaces the one in force here
    if limit and not 0 < seen < limit.value:
        available, reason, counted = limit.value, f"{limit.place} gives the job {limit.value}", True
    else:
        # The libraries' `env` commands name only the first GPU. Listings of them all come with the driver.
        if environment.interpreter is None and seen == 1 and environment.driver is None:
            return
        available, reason, counted = seen, f"the machine shows {seen}", environment.interpreter is not None
    if not 0 < available < wanted or (environment.backend == "cpu" and not setup.scheduled):
        return
    one_node_unsure = "nodes" not in job.facts and job.source_kind("processes") == "set"
    may_share = setup.scheduled and "distributed" not in job.facts  # srun's tasks need not be ranks
    without_nccl = text_in(setup.trainer, "ddp_backend") in ("gloo", "mpi")  # these let ranks share a GPU, or use none
    certain = counted and "processes" not in job.assumed and not (one_node_unsure or may_share or without_nccl)
    yield Finding(
        id="more-processes-than-gpus",
        severity="error" if certain else "warning",
        certainty="known" if certain else "likely",
        title=f"The job starts {wanted} processes on a node with {available} GPU{'s' * (available > 1)}",
        explanation="Each process needs a GPU of its own. The extra ones stop at `invalid device ordinal`, "
        "or NCCL refuses two ranks on one GPU.",
        evidence=(job.cited("processes"), reason),
        fixes=(Fix(f"Start {available} on each node", set={"processes": available * nodes}),),
    )
