"""What is said of a job that does not fit: the sums, and what was taken for granted in them."""

from collections.abc import Iterator

from envdoctor.facts import FACTS
from envdoctor.memory.estimate import Footprint, Place, amount, footprint
from envdoctor.memory.fixes import cures
from envdoctor.memory.workload import FSDP, count, strategy
from envdoctor.model.architecture import parameter_count
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Severity
from envdoctor.model.job import Job, spell

GPU, HOST, ACTIVATIONS = ("job-cannot-fit-gpu", "job-cannot-fit-host", "activations-may-not-fit")
_WEIGHT_FACTS = tuple(key for key, spec in FACTS.items() if spec.memory == "weights")
_ACTIVATION_FACTS = tuple(key for key, spec in FACTS.items() if spec.memory == "activations")


def cannot_fit(
    environment: Environment, job: Job, reading: Job, need: Footprint, severity: Severity, intended: Job
) -> Finding:
    """`job` is as given, `reading` has its gaps filled as for `need`, and the fixes start from `intended`."""
    on_gpu = need.overflows_gpu
    if on_gpu:
        where, sizes = "GPU memory", f"{amount(need.gpu)} on a GPU of {amount(need.workload.gpu_bytes)}"
    else:
        available = (environment.host_memory_mib or 0) * 2**20
        where, sizes = "host RAM", f"{amount(need.host)} on a machine that allows {amount(available)}"
    as_full = " as a full fine-tune" if need.workload.full and "peft" not in job.facts else ""
    verb = "cannot" if severity == "error" or as_full else "may not"
    unless = _way_out(job) if severity == "info" else ""
    return Finding(
        id=GPU if on_gpu else HOST,
        severity=severity,
        certainty="known" if severity == "error" else "likely",
        title=f"The job {verb} fit in {where}{as_full}{unless}",
        explanation=f"It needs {sizes} before any activations, so a smaller batch will not help.",
        evidence=(
            *_breakdown(need, "gpu" if on_gpu else "host"),
            *_startup(need),
            *_taken_as(job, reading, need),
            *_stated(job, _WEIGHT_FACTS),
        ),
        fixes=cures(environment, intended),
    )


def _way_out(job: Job) -> str:
    may_be_quantized = "quantization" not in job.facts and job.facts.get("peft", "none") != "none"
    return " unless it is quantized or sharded" if may_be_quantized else " unless it is sharded"


def crowded(environment: Environment, job: Job, reading: Job, intended: Job) -> Finding:
    need = footprint(environment, reading, usual=True)
    batch = f"{count(job, 'batch_size')} x {count(job, 'sequence_length')} tokens"
    shape = "" if job.model and parameter_count(job.model.config) else ", for a typical model of this size"
    return Finding(
        id=ACTIVATIONS,
        severity="warning",
        certainty="likely",
        title="The batch may not fit in GPU memory",
        explanation=f"The model and its training state take {amount(need.gpu)} of {amount(need.workload.gpu_bytes)}, "
        f"and a batch of {batch} adds about {amount(need.activations)}. Shorter sequences or fused kernels take less.",
        evidence=(
            *_breakdown(need, "gpu"),
            f"activations: about {amount(need.activations)}{shape}",
            *_taken_as(job, reading, need),
            *_stated(job, (*_WEIGHT_FACTS, *_ACTIVATION_FACTS)),
        ),
        fixes=cures(environment, intended),
    )


def _breakdown(need: Footprint, place: Place) -> Iterator[str]:
    gpus = need.workload.ranks * need.workload.split
    parts = [part for part in need.parts if part.place == place or (part.place, place) == ("paged", "host")]
    where = "on the GPU" if gpus == 1 else f"on each of {gpus} GPUs"
    if place == "host":
        where = "on the host" if gpus == 1 else f"on the host, for each of {gpus} GPUs"
    if parts:
        yield f"{where}: {', '.join(f'{amount(part.size)} {part.name}' for part in parts)}"


def _startup(need: Footprint) -> Iterator[str]:
    """ZeRO-1 and 2 clone their partition before widening it, which is where such a job is seen to fail."""
    workload = need.workload
    if workload.master_copy and workload.full and workload.stage in (1, 2) and not workload.offload_optimizer:
        peak = workload.parameters * (2 + (2 + 4) / workload.ranks)
        if peak > workload.gpu_bytes:
            yield f"deepspeed.initialize alone peaks at {amount(peak)}, while it makes the master copy"


def _taken_as(job: Job, reading: Job, need: Footprint) -> Iterator[str]:
    workload = need.workload
    taken = [f"{key}={spell(value)}" for key, value in reading.facts.items() if key not in job.facts]
    follows_dtype = workload.quantized_bytes is None and strategy(reading) != "deepspeed"
    conventions = {
        "quantization": "no quantization" if not workload.full and workload.quantized_bytes is None else "",
        "weights_dtype": f"{8 * workload.weight_bytes}-bit weights" if follows_dtype else "",
        "optimizer": "AdamW",
        "offload": "" if workload.offload_optimizer or workload.offload_parameters else "no offload",
        "zero_stage": "no ZeRO sharding" if strategy(reading) == "deepspeed" else "",
        "distributed": "no sharding" if strategy(reading) in ("none", "ddp") and workload.split == 1 else "",
        "nodes": "one node" if job.is_uncounted else "",
        "processes": "one process for each visible GPU" if strategy(reading) != "none" else "",
    }
    taken += [words for key, words in conventions.items() if words and key not in reading.facts]
    if taken:
        yield f"not stated, so taken as: {', '.join(taken)}"
    if workload.shape.expert_parameters and not workload.quantizes_experts:
        experts = amount(workload.shape.expert_parameters * workload.weight_bytes)
        yield f"the experts take {experts}: this transformers fuses them, and bitsandbytes does not quantize those"
    if strategy(reading) in FSDP and workload.weight_bytes == 4 and job.facts.get("weights_dtype") != "fp32":
        yield "under FSDP with mixed precision, accelerate keeps trained weights in fp32"


def _stated(job: Job, keys: tuple[str, ...]) -> Iterator[str]:
    by_source: dict[str, list[str]] = {}
    for key in sorted(keys, key=lambda key: key != "parameters"):  # the model's size matters most
        if key in job.facts:
            by_source.setdefault(str(job.sources.get(key, "the job")), []).append(f"{key}={spell(job.facts[key])}")
    return (f"{', '.join(facts)}, from {source}" for source, facts in by_source.items())
