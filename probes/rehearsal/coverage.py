"""Lists the job facts that the rehearsal acts on. Any other fact is reported as not exercised."""

from __future__ import annotations

from typing import Any

# Add a fact to one of these once the rehearsal runs with it, or says why it cannot.
# These reach the run only as arguments of the Trainer, so a job with a training loop of its own does not exercise them.
TRAINER_FACTS = ("trainer", "optimizer", "gradient_accumulation", "compile", "resume")
_IN_ANY_LOOP = (
    *("framework", "precision", "weights_dtype", "quantization", "peft", "attention", "model_type", "device_map"),
    *("gradient_checkpointing", "evaluation", "distributed", "zero_stage", "processes", "nodes"),
    *("cpu_ram_efficient_loading", "offload"),
)
_COVERED = (*TRAINER_FACTS, *_IN_ANY_LOOP)


def uncovered(job: dict[str, Any]) -> dict[str, str]:
    """Returns the job's facts that no part of the rehearsal looks at, each with the reason."""
    return {key: "no probe covers it" for key in job if key not in _COVERED}


def exercised(job: dict[str, Any], not_exercised: dict[str, str]) -> dict[str, Any]:
    """Returns the job's facts that the rehearsal runs with."""
    return {key: job[key] for key in job if key in _COVERED and key not in not_exercised}
