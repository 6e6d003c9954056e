"""The search for the cheapest settings under which a job fits."""

from collections.abc import Iterator
from itertools import product

from msgspec import Struct

from envdoctor.memory.estimate import amount, footprint
from envdoctor.memory.workload import FSDP, Workload, changed, count, strategy, workload_of
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.job import Job, Value
from envdoctor.model.versions import numbers

_USABLE = 0.95  # of a GPU: the CUDA context and the allocator take the rest
_MOST_OFFERED = 3
_GPU_COUNTS = (*range(2, 17), *range(24, 129, 8), 256, 512, 1024)


class _Change(Struct, frozen=True):
    cost: int  # under 10 it costs only time, under 20 it changes the numerics, and then what is learnt
    words: str
    facts: dict[str, Value]


def cures(environment: Environment, job: Job) -> tuple[Fix, ...]:
    """Changes that fit these GPUs, cheapest first, and then the number of GPUs that would do instead."""
    workload = workload_of(environment, job, usual=True)
    kinds = (_checkpointing, _batch, _sharding, _offload, _dtype, _optimizer, _adapters, _length)
    choices: list[list[_Change | None]] = [[None, *kind(environment, job, workload)] for kind in kinds]
    offered: dict[frozenset[int], Fix] = {}
    for choice in sorted(product(*choices), key=lambda choice: sum(each.cost for each in choice if each)):
        used = frozenset(index for index, each in enumerate(choice) if each)
        if not used or any(cheaper <= used for cheaper in offered):
            continue
        if fix := _fix_if_it_fits(environment, job, [each for each in choice if each]):
            offered[used] = fix
            if len(offered) == _MOST_OFFERED:
                break
    return (*offered.values(), *_more_gpus(environment, job, workload)) or (Fix("Use a smaller model, or larger GPUs"),)


def _fix_if_it_fits(environment: Environment, job: Job, changes: list[_Change]) -> Fix | None:
    facts = {key: value for change in changes for key, value in change.facts.items()}
    need = footprint(environment, changed(job, facts), usual=True)
    if need.load > _USABLE or need.overflows_host(environment):
        return None
    *others, last = (change.words for change in changes)
    words = f"{', '.join(others)} and {last}" if others else last
    host = f", which takes {amount(need.host)} of host RAM" if need.host >= 2**30 else ""
    return Fix(f"Use {words}{host}", set=facts)


def _checkpointing(environment: Environment, job: Job, workload: Workload) -> Iterator[_Change]:
    # peft refuses checkpointing under prefix tuning.
    possible = not job.facts.get("gradient_checkpointing") and job.facts.get("peft") != "prefix"
    if possible and "sequence_length" in job.facts:
        yield _Change(2, "gradient checkpointing", {"gradient_checkpointing": True})


def _batch(environment: Environment, job: Job, workload: Workload) -> Iterator[_Change]:
    batch = count(job, "batch_size") if "sequence_length" in job.facts else 1
    for size in sorted({batch // 2, batch // 4, 1} - {0, batch}, reverse=True):
        steps = round(count(job, "gradient_accumulation") * batch / size)
        facts: dict[str, Value] = {"batch_size": size, "gradient_accumulation": steps}
        yield _Change(3, f"batch size {size} with {steps} accumulation steps", facts)


def _sharding(environment: Environment, job: Job, workload: Workload) -> Iterator[_Change]:
    here = len(environment.gpus or ())
    ranks = max(workload.ranks, here * workload.nodes)
    more: dict[str, Value] = {"processes": ranks} if ranks > workload.ranks else {}
    for change in _ways_to_shard(job, workload):
        if ranks > 1 and (change.facts or more):
            yield _Change(change.cost, f"{change.words} on {ranks} GPUs", change.facts | more)
    if strategy(job) == "deepspeed" and ranks == 1 and workload.stage < 3:  # which lets the weights be offloaded too
        yield _Change(5, "ZeRO-3", {"zero_stage": 3})
    if strategy(job) == "none" and workload.split < here:
        yield _Change(6, f"device_map=auto over {here} GPUs", {"device_map": "auto"})


def _ways_to_shard(job: Job, workload: Workload) -> Iterator[_Change]:
    """The job's own way first."""
    if strategy(job) == "deepspeed":
        for stage in range(max(workload.stage, 1), 4):
            yield _Change(1 + stage, f"ZeRO-{stage}", {} if stage == workload.stage else {"zero_stage": stage})
    elif workload.stage == 3:
        yield _Change(1, "FSDP" if strategy(job) in FSDP else "the same sharding", {})
    elif job.facts.get("quantization", "none") in ("none", "4bit"):  # FSDP cannot shard other quantized weights
        yield _Change(4, "FSDP", {"distributed": "fsdp"})


def _offload(environment: Environment, job: Job, workload: Workload) -> Iterator[_Change]:
    if workload.offload_optimizer or workload.offload_parameters:
        yield _Change(1, "no offload", {"offload": False})
    elif workload.stage:
        yield _Change(8, "CPU offload", {"offload": True})


def _dtype(environment: Environment, job: Job, workload: Workload) -> Iterator[_Change]:
    if workload.weight_bytes < 4:
        return
    before_ampere = any(numbers(gpu.compute_capability or "8") < (8,) for gpu in environment.gpus or ())
    if not before_ampere:
        yield _Change(11, "bf16 weights", {"weights_dtype": "bf16", "precision": "bf16"})
    elif not workload.full:  # fp16 weights cannot be trained themselves
        yield _Change(11, "fp16 weights", {"weights_dtype": "fp16", "precision": "fp16"})


def _optimizer(environment: Environment, job: Job, workload: Workload) -> Iterator[_Change]:
    if workload.full and strategy(job) in ("none", "ddp"):
        yield _Change(10, "an 8-bit optimizer", {"optimizer": "adamw_bnb_8bit"})
        yield _Change(14, "a paged 8-bit optimizer", {"optimizer": "paged_adamw_8bit"})


def _adapters(environment: Environment, job: Job, workload: Workload) -> Iterator[_Change]:
    if workload.full:
        yield _Change(30, "LoRA", {"peft": "lora"})
        yield _Change(42, "LoRA on 4-bit weights", {"peft": "lora", "quantization": "4bit"})
    elif job.facts.get("quantization", "none") in ("none", "8bit"):
        yield _Change(12, "4-bit weights", {"quantization": "4bit"})


def _length(environment: Environment, job: Job, workload: Workload) -> Iterator[_Change]:
    for divisor in (2, 4):
        if (length := count(job, "sequence_length") // divisor) >= 256:
            yield _Change(50 + divisor, f"sequences of {length} tokens", {"sequence_length": length})


def _more_gpus(environment: Environment, job: Job, workload: Workload) -> Iterator[Fix]:
    """The fewest GPUs with the job's own sharding, and with full sharding where that takes fewer still."""
    ways = list(_ways_to_shard(job, workload))
    present = max(workload.ranks, len(environment.gpus or ()) * workload.nodes)
    # More GPUs do not shrink one GPU's batch.
    savings = [*_checkpointing(environment, job, workload), *list(_batch(environment, job, workload))[-1:]]
    counts = [each * workload.nodes for each in (1, *_GPU_COUNTS)]
    for way in ways[:1] + ways[1:][-1:]:
        for gpus, extra in product(counts, range(len(savings) + 1)):
            sharded = _Change(0, f"{gpus} such GPUs with {way.words}", way.facts | {"processes": gpus})
            if fix := _fix_if_it_fits(environment, job, [sharded, *savings[:extra]]):
                if gpus > present:
                    yield fix
                counts = [each for each in counts if each < gpus]
                break
