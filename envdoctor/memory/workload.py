"""From a job's facts to the numbers that decide its memory. A feature that is not stated is off."""

import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.frameworks import PATCHING_FRAMEWORKS, framework_of
from envdoctor.memory.optimizers import Optimizer, optimizer_named
from envdoctor.model.architecture import Shape, shape_of
from envdoctor.model.environment import Environment
from envdoctor.model.job import OTHER, Job, Value
from envdoctor.model.versions import Placement, place

HALF = ("fp16", "bf16")
FSDP = ("fsdp", "fsdp2")
_DTYPE_BYTES: dict[Value | None, int] = {"fp32": 4, "fp8": 1}
_BITS: dict[Value | None, int] = {"4bit": 4, "8bit": 8, "gptq": 4, "awq": 4, OTHER: 2}
_ONE_DEVICE = re.compile(r"""(cuda:?)?\d*|\{\s*(''|"")\s*:.*""")


class Workload(Struct, frozen=True, kw_only=True):
    parameters: int
    shape: Shape
    trained: int
    full: bool  # every weight is trained
    weight_bytes: int
    quantized_bytes: float | None
    quantizes_experts: bool
    logits_copies: int  # in fp32, alive at once as the backward pass begins
    trained_bytes: int
    master_copy: bool
    reference_model: bool
    keeps_gradients: bool
    optimizer: Optimizer
    stage: int  # as ZeRO counts: 1 shards the optimizer, 2 the gradients too, 3 the weights too
    ranks: int
    nodes: int
    split: int  # the GPUs that device_map spreads one rank's layers over
    offload_optimizer: bool
    offload_parameters: bool
    gpu_bytes: float


def workload_of(environment: Environment, job: Job, *, usual: bool) -> Workload:
    """Some costs hang on settings that no job fact records. They are counted if `usual`, and else left out."""
    facts = job.facts
    parameters = count(job, "parameters")
    shape = (shape_of(job.model.config) if job.model else None) or _typical_shape(parameters)
    method = strategy(job)
    full = facts.get("peft", "none") == "none" and facts.get("quantization", "none") == "none"
    weight_bytes = _weight_bytes(job, full, usual)
    stage = count(job, "zero_stage", 0) if method == "deepspeed" else 3 if method in (*FSDP, OTHER) else 0
    offload_optimizer, offload_parameters = _offloads(job, stage)
    optimizer = optimizer_named(str(facts.get("optimizer", "adamw")))

    sizes = sorted((gpu.memory_mib or 0 for gpu in environment.gpus or ()), reverse=True)
    nodes = 1 if method == "none" else count(job, "nodes")
    ranks = 1 if method == "none" else count(job, "processes", len(sizes) * nodes)
    local_ranks = max(ranks // nodes, 1)
    spreads = stage == 0 and not _ONE_DEVICE.fullmatch(str(facts.get("device_map", "")))
    split = max(len(sizes) // local_ranks, 1) if spreads else 1
    used = sizes[: local_ranks * split]
    return Workload(
        parameters=parameters,
        shape=shape,
        trained=parameters if full else _adapter_parameters(job, shape, usual),
        full=full,
        weight_bytes=weight_bytes,
        quantized_bytes=None if full else _quantized_bytes(job, usual),
        quantizes_experts=_quantizes_experts(environment, job, usual),
        logits_copies=_logits_copies(environment, job),
        trained_bytes=weight_bytes if full or method == "deepspeed" else 4,  # peft keeps adapters in fp32
        master_copy=method == "deepspeed" and weight_bytes < 4,
        reference_model=usual and full and facts.get("trainer") == "dpo",
        keeps_gradients=optimizer.keeps_gradients and not _may_step_in_backward(job),
        optimizer=optimizer,
        stage=stage,
        ranks=ranks,
        nodes=nodes,
        split=split,
        offload_optimizer=offload_optimizer,
        offload_parameters=offload_parameters,
        # Shards are equal, so the smallest GPU decides; device_map fills each GPU to its own size.
        gpu_bytes=2**20 * (sum(used) / len(used) if split > 1 else min(used)),
    )


def count(job: Job, key: str, default: int = 1) -> int:
    value = job.facts.get(key)
    return value if isinstance(value, int) and value > 0 else default


def strategy(job: Job) -> str:
    stated = job.facts.get("distributed")
    if "zero_stage" in job.facts and stated not in FSDP:
        return "deepspeed"
    return str(stated or ("ddp" if count(job, "processes") > 1 else "none"))


def changed(job: Job, facts: Mapping[str, Value]) -> Job:
    return replace(job, facts={**job.facts, **facts})


def _weight_bytes(job: Job, full: bool, usual: bool) -> int:
    precision, dtype = job.facts.get("precision"), job.facts.get("weights_dtype")
    if strategy(job) == "deepspeed":  # it casts the model to the precision, whatever was loaded
        return 4 if precision == "fp32" else 2
    if full and precision == "fp16" and dtype is None:
        return 4  # the gradient scaler refuses fp16 gradients
    if (
        usual
        and full
        and precision in HALF
        and strategy(job) in FSDP
        and framework_of(job.facts).memory.upcasts_under_fsdp
    ):
        return 4
    return _DTYPE_BYTES.get(dtype, 2)


def _quantized_bytes(job: Job, usual: bool) -> float | None:
    quantization = job.facts.get("quantization")
    if quantization == "4bit":
        # Each block of 64 has a scale: fp32, or one byte with double quantization.
        return 0.5 + (4 if usual else 1) / 64
    saved = job.model.config.get("quantization_config") if job.model else None
    bits = _BITS.get(quantization)
    if isinstance(saved, dict):  # such a checkpoint loads quantized without being asked
        bits = saved["bits"] if saved.get("bits") in (2, 3, 4, 8) else bits or 4
    return bits / 8 if bits else None


def _quantizes_experts(environment: Environment, job: Job, usual: bool) -> bool:
    """Are a mixture's experts quantized with the rest? transformers hands only nn.Linear layers to bitsandbytes."""
    config = job.model.config if job.model else {}
    is_fused = config.get("model_type") == "gpt_oss" or _is_at_least(environment, "transformers", "5")
    if not is_fused or "quantization_config" in config or job.facts.get("quantization") not in ("4bit", "8bit"):
        return True
    by_framework = framework_of(job.facts).memory.quantizes_experts
    if by_framework:
        return True
    # A script may import such a framework without the job being known to use it.
    may_be_patched = "framework" not in job.facts and any(
        framework.memory.quantizes_experts and framework.package in environment.packages
        for framework in PATCHING_FRAMEWORKS
    )
    # A quantization that nobody stated may be of another kind.
    is_certain = by_framework is False and not may_be_patched and "quantization" in job.sources
    return not (usual or is_certain)


def _logits_copies(environment: Environment, job: Job) -> int:
    """Cross-entropy holds the log-softmax, its gradient and the gradient of the logits, unless it works in chunks."""
    chunks_loss = framework_of(job.facts).memory.chunks_loss
    if chunks_loss and chunks_loss(job.facts, environment.packages):
        return 0
    may_be_fused = not environment.packages.keys().isdisjoint(("liger-kernel", "cut-cross-entropy"))
    return 1 if may_be_fused else 3


def _is_at_least(environment: Environment, package: str, version: str) -> bool:
    return place(environment.packages.get(package), f">={version}") is Placement.INSIDE


def _adapter_parameters(job: Job, shape: Shape, usual: bool) -> int:
    """LoRA on the query and value projections, which is peft's default. Other methods train next to nothing."""
    if job.facts.get("peft") not in ("lora", "dora"):
        return 0
    rank = job.private_facts.get("lora_rank")
    if not isinstance(rank, int) or not 0 < rank < 2**20:
        rank = 8 if usual else 1
    return shape.layers * rank * (2 * shape.hidden + shape.query_width + shape.key_width)


def _offloads(job: Job, stage: int) -> tuple[bool, bool]:
    optimizer, parameters = (bool(job.private_facts.get(f"offload_{part}")) for part in ("optimizer", "parameters"))
    if not job.facts.get("offload", optimizer or parameters):
        return False, False
    if strategy(job) != "deepspeed" or not (optimizer or parameters):  # FSDP steps where the parameters are
        optimizer = parameters = True
    return optimizer, parameters and stage == 3


def _may_step_in_backward(job: Job) -> bool:
    """Whether the optimizer may step during the backward pass, which cannot go with accumulation."""
    return framework_of(job.facts).memory.may_step_in_backward and count(job, "gradient_accumulation") == 1


def _typical_shape(parameters: int) -> Shape:
    """Llama's proportions: about 12 x hidden^2 parameters a layer, and a hidden size of 128 x layers."""
    layers = max(round((parameters / (12 * 128**2)) ** (1 / 3)), 1)
    hidden = 128 * layers
    return Shape(
        hidden=hidden,
        layers=layers,
        heads=layers,
        query_width=hidden,
        key_width=hidden,
        feed_forward=hidden * 8 // 3,
        gated=True,
        vocabulary=32_000,
        embedding_parameters=0,
        linear_parameters=parameters,
    )
