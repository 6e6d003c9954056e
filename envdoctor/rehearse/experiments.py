"""Finds the cause of an unexplained failure by trying again with one thing changed at a time."""

import os
import re
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from envdoctor.model.finding import Fix
from envdoctor.model.job import Job, Value
from envdoctor.model.probe import Experiment, ProbeResult
from envdoctor.rehearse.plan import Step
from envdoctor.rehearse.site import Site
from envdoctor.rehearse.worker import Worker

# What each fact is when it is off, the cheapest to give up first. None leaves it to the libraries.
_OFF: dict[str, Value | None] = {
    "compile": False,
    "device_map": None,
    "optimizer": "adamw_torch",
    "attention": "eager",
    "cpu_ram_efficient_loading": False,
    "gradient_checkpointing": False,
    "gradient_accumulation": 1,
    "weights_dtype": "fp32",
    "precision": "fp32",
    "resume": False,
    "quantization": "none",
    "peft": "lora",
    "zero_stage": None,
    "distributed": "none",
    "trainer": None,
    "framework": "transformers",
    "model_type": "llama",
}
_WRONG_LIBRARY = re.compile(
    r"undefined symbol|\.so\b|GLIBC|CXXABI|cudnn|cublas|nvjitlink|SIGSEGV|SIGABRT|Error 80[34]", re.I
)
_WRONG_PACKAGE = re.compile(
    r"ImportError|ModuleNotFoundError|AttributeError|unexpected keyword|\.local/|binary incompat"
)


def investigate(
    step: Step,
    result: ProbeResult,
    job: Job,
    site: Site,
    user_site: bool,
    deadline: float,
    progress: Callable[[str], None],
) -> Experiment | None:
    for fix in _changes_of_surroundings(result, user_site):
        progress(f"Trying again: {fix.summary}")
        with Worker(site, variables=fix.env) as worker:
            if time.monotonic() < deadline and worker.run(step, job, deadline).status == "passed":
                return Experiment(cures=(fix,))
    if step.spec.with_a_job and result.failure:
        with Worker(site) as worker:
            return _narrow(
                lambda facts: worker.run(step, replace(job, facts=facts), deadline), result, job, deadline, progress
            )
    return None


def _changes_of_surroundings(result: ProbeResult, user_site: bool) -> Iterator[Fix]:
    chain = result.failure.chain() if result.failure else []
    symptom = " ".join([result.detail, *(f"{link.exception} {link.message}" for link in chain)])
    if os.environ.get("LD_LIBRARY_PATH") and _WRONG_LIBRARY.search(symptom):
        yield Fix(
            "Unset LD_LIBRARY_PATH, which puts other libraries before the wheels' own", env={"LD_LIBRARY_PATH": None}
        )
    if user_site and _WRONG_PACKAGE.search(symptom):
        yield Fix("Keep the packages in your user site (~/.local) out of it", env={"PYTHONNOUSERSITE": "1"})
    if "NCCL" in symptom and os.environ.get("NCCL_P2P_DISABLE") != "1":
        yield Fix("Turn off NCCL's peer-to-peer transport", env={"NCCL_P2P_DISABLE": "1"})


def _narrow(
    attempt: Callable[[dict[str, Value]], ProbeResult],
    result: ProbeResult,
    job: Job,
    deadline: float,
    progress: Callable[[str], None],
) -> Experiment | None:
    """Turn facts off for as long as the same failure remains; what cannot be turned off is its cause."""
    assert result.failure
    suspects = [key for key in _OFF if job.facts.get(key, _OFF[key]) != _OFF[key] and key not in result.not_exercised]
    facts, failing, cures = dict(job.facts), {}, []
    for key in suspects:
        if time.monotonic() >= deadline:
            return None
        progress(f"Trying again without {key}")
        retry = attempt(_without(facts, key))
        if retry.failure and retry.failure.root.exception == result.failure.root.exception:
            facts = _without(facts, key)
        elif retry.status == "timeout":
            return None
        else:
            failing[key] = job.facts[key]
            # A cure is offered only if the whole job, and not just what is left of it, passes.
            whole = retry if facts == job.facts else attempt(_without(job.facts, key))
            if whole.status == "passed":
                off = _OFF[key]
                cures.append(Fix(f"Do without this {key.replace('_', ' ')}", set={} if off is None else {key: off}))
    return Experiment(failing, tuple(cures)) if failing else None


def _without(facts: dict[str, Value], key: str) -> dict[str, Value]:
    changed = {**facts, key: _OFF[key]}
    return {name: value for name, value in changed.items() if value is not None}
