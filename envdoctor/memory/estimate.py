"""The arithmetic: the bytes that a job holds on each GPU and each host."""

from typing import Literal

from msgspec import Struct

from envdoctor.frameworks import framework_of
from envdoctor.memory.workload import HALF, Workload, count, workload_of
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job

Place = Literal["gpu", "host", "paged"]


class Part(Struct, frozen=True):
    name: str
    size: float  # one GPU's share
    place: Place


class Footprint(Struct, frozen=True):
    workload: Workload
    parts: tuple[Part, ...]  # held whatever the batch size
    activations: float

    def held_in(self, place: Place) -> float:
        return sum(part.size for part in self.parts if part.place == place)

    @property
    def gpu(self) -> float:
        return self.held_in("gpu")

    @property
    def host(self) -> float:
        """For one machine."""
        workload = self.workload
        paged_out = max(self.held_in("paged") - max(workload.gpu_bytes - self.gpu, 0), 0)
        return (self.held_in("host") + paged_out) * workload.split * max(workload.ranks // workload.nodes, 1)

    @property
    def load(self) -> float:
        """The share of a GPU that is taken, activations included."""
        return (self.gpu + self.activations) / self.workload.gpu_bytes

    @property
    def overflows_gpu(self) -> bool:
        return self.gpu > self.workload.gpu_bytes

    def overflows_host(self, environment: Environment) -> bool:
        return environment.host_memory_mib is not None and self.host > environment.host_memory_mib * 2**20


def footprint(environment: Environment, job: Job, *, usual: bool) -> Footprint:
    workload = workload_of(environment, job, usual=usual)
    return Footprint(workload, _parts(workload), _activations(workload, job))


def amount(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def _parts(workload: Workload) -> tuple[Part, ...]:
    def part(name: str, size: float, sharded_from_stage: int, place: Place) -> Part:
        return Part(
            name, size / workload.split / (workload.ranks if workload.stage >= sharded_from_stage else 1), place
        )

    weights_place: Place = "host" if workload.offload_parameters else "gpu"
    update_place: Place = "host" if workload.offload_optimizer else "gpu"
    gradient_place: Place = "gpu" if workload.stage == 1 else update_place
    update_bytes = 4 if workload.master_copy else workload.trained_bytes
    gradient_bytes = update_bytes if gradient_place == "host" else workload.trained_bytes
    optimizer = workload.optimizer
    state = workload.trained * optimizer.moments * (optimizer.moment_bytes or update_bytes)
    parts = (
        part("weights", _weights(workload), 3, weights_place),
        part("DPO reference model", workload.reference_model * workload.parameters * 2, 3, weights_place),
        part("gradients", workload.keeps_gradients * workload.trained * gradient_bytes, 2, gradient_place),
        part("fp32 master copy", workload.master_copy * workload.trained * 4, 1, update_place),
        part("optimizer state", state, 1, "paged" if optimizer.paged and update_place == "gpu" else update_place),
    )
    return tuple(each for each in parts if each.size)


def _weights(workload: Workload) -> float:
    adapters = 0 if workload.full else workload.trained * workload.trained_bytes
    if workload.quantized_bytes is None:
        return workload.parameters * workload.weight_bytes + adapters
    experts = 0 if workload.quantizes_experts else workload.shape.expert_parameters
    plain = min(workload.shape.embedding_parameters + experts, workload.parameters)  # nor is the head ever quantized
    return plain * workload.weight_bytes + (workload.parameters - plain) * workload.quantized_bytes + adapters


def _activations(workload: Workload, job: Job) -> float:
    """The peak of what the forward pass saves and the backward pass adds."""
    facts, shape = job.facts, workload.shape
    length = count(job, "sequence_length", 0)
    if framework_of(facts).memory.negligible_activations:
        return 0
    width = 2 if facts.get("precision") in HALF else max(workload.weight_bytes, 2)
    # A frozen matrix or norm does not save its input.
    norms = 2 * shape.hidden * (4 + 2 * width * workload.full)
    adapters = 0 if workload.full else 2 * shape.hidden * 4
    attention = 2 * (shape.query_width + shape.key_width) * width
    if facts.get("attention") == "eager":
        attention += shape.heads * length * (4 if width == 4 else 4 + width)  # an fp32 softmax, and its cast
    feed_forward = ((3 if shape.gated else 1) + workload.full) * shape.feed_forward * width
    routing = 2 * shape.experts_per_token * shape.hidden * width  # each expert's own input and output
    layer = norms + adapters + attention + feed_forward + routing

    layers = shape.layers / workload.split
    loss = workload.logits_copies * shape.vocabulary * 4
    # With checkpointing, the loss's tensors are gone before the first layer is computed again.
    peak = (
        layers * shape.hidden * width + max(layer, loss)
        if facts.get("gradient_checkpointing")
        else layers * layer + loss
    )
    sequences = count(job, "batch_size") * (2 if facts.get("trainer") == "dpo" else 1)  # chosen and rejected
    return sequences * length * peak
