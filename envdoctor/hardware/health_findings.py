"""Findings about the machine's state: its GPUs' hardware, what else is on them, and what it is short of."""

from collections.abc import Iterator, Sequence

from envdoctor.hardware import health_messages as health_words
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Severity, worst
from envdoctor.model.health import GpuHealth, NodeHealth, Shortage
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult

_Sign = tuple[str, Severity, str]  # a finding's id, its severity and one line of evidence

_BUSY_SHARE = 0.25  # of a GPU's memory. Less is a desktop, or an idle notebook
# Docker's 64 MiB is known to be too little for NCCL, whose guide gives a container 1 GiB.
_SHARED_MEMORY_MIB = 256
_SCRATCH_MIB = 256


def health_findings(environment: Environment, job: Job | None, probes: Sequence[ProbeResult] = ()) -> Iterator[Finding]:
    """Without a job, for a node that must be fit for any."""
    health = environment.health
    if health is None:
        return
    signs = [sign for each in health.shortages if (sign := _shortage(each, environment, health, job))]
    on_gpus = [probe for probe in probes if probe.name == "device" and probe.device != "cpu"]
    cuda_started = bool(on_gpus) and all(probe.status == "passed" for probe in on_gpus)
    for finding_id, severity, evidence in _gpu_signs(environment, health, job):
        if finding_id == "fabric-manager-not-running" and cuda_started:
            signs.append((finding_id, "warning", f"{evidence}, though CUDA started"))
        elif environment.backend != "cpu":
            signs.append((finding_id, severity, evidence))
        elif severity == "error":  # this torch will not touch the GPU
            signs.append((finding_id, "warning", evidence))
    for finding_id in dict.fromkeys(sign[0] for sign in signs):
        _, severities, lines = zip(*(sign for sign in signs if sign[0] == finding_id), strict=True)
        yield health_words.finding(finding_id, worst(*severities), lines)


def _gpu_signs(environment: Environment, health: NodeHealth, job: Job | None) -> Iterator[_Sign]:
    if health.gpus_missing:
        unloaded = environment.gpus == () and not environment.driver
        lacks = "the NVIDIA driver is not loaded" if unloaded else f"the driver lacks {health.gpus_missing}"
        yield "gpu-missing", "error", f"the job was given {health.gpus_allotted}, and {lacks}"
    for gpu in health.gpus:
        for finding_id, severity, seen in (*_hardware(gpu), *_use(gpu, environment, health, job)):
            yield finding_id, severity, f"GPU {gpu.index}: {seen}"


def _hardware(gpu: GpuHealth) -> Iterator[_Sign]:
    if gpu.needs_reset:
        yield "gpu-needs-reset", "error", "NVML error 16, reset required"
    if gpu.remap == "failed":
        yield "gpu-row-remap-failed", "error", "the failure flag is set"
    elif gpu.ecc_errors:
        seen = f"{gpu.ecc_errors} uncorrected ECC error{'s' * (gpu.ecc_errors > 1)} since the driver was loaded"
        if _contains_errors(gpu) and gpu.remap in ("pending", "hidden"):
            yield "gpu-memory-fault-contained", "warning", seen
        else:
            yield "gpu-memory-fault", "error", seen
    if gpu.fabric:
        yield "fabric-manager-not-running", "error", f"fabric registration: {gpu.fabric}"
    if gpu.slowdown:
        yield "gpu-slowdown", "warning", ", ".join(gpu.slowdown)


def _contains_errors(gpu: GpuHealth) -> bool:
    """The 100-class GPUs from the A100 on take a bad page out of use at once, and new work is safe."""
    return gpu.compute_capability in ("8.0", "9.0", "10.0", "10.3")


def _use(gpu: GpuHealth, environment: Environment, health: NodeHealth, job: Job | None) -> Iterator[_Sign]:
    if gpu.mig == "empty":
        only_choice = health.gpus_allotted > 0 or len(environment.gpus or ()) == 1
        yield "mig-without-instance", "error" if only_choice else "warning", "MIG is on, with no instance in sight"
    elif gpu.mig == "slice" and job and (_count(job, "processes") > 1 or _count(job, "nodes") > 1):
        yield "mig-with-several-processes", "warning", "the job has a MIG instance of it"
    held = sum(occupant.memory_mib or 0 for occupant in gpu.occupants)
    crowded = gpu.memory_mib is not None and held >= gpu.memory_mib * _BUSY_SHARE
    # Outside a scheduler, a job of one process takes the first GPU, and the rest may be the neighbours'.
    visible = len(environment.gpus or ())
    taken = environment.gpus_hidden or visible == 1 or gpu.index < (_count(job, "processes") if job else visible)
    if gpu.occupants and (health.gpus_exclusive or (crowded and taken and not health.gpus_allotted)):
        pids = ", ".join(str(occupant.pid) for occupant in gpu.occupants[:8])
        yield "gpu-leftover-processes", "warning", f"pid {pids}" + f", holding {held} MiB" * (held > 0)


def _shortage(shortage: Shortage, environment: Environment, health: NodeHealth, job: Job | None) -> _Sign | None:
    mib = shortage.available_mib
    free = f"{shortage.folder} has {mib} MiB free"
    if shortage.kind == "scratch":
        return ("scratch-space-low", "warning" if mib else "error", free) if mib < _SCRATCH_MIB else None
    gpus = len(environment.gpus or ()) if environment.backend in ("cuda", None) else 0
    if shortage.kind == "shared-memory":
        processes = _count(job, "processes") // _count(job, "nodes") if job else gpus
        unsized = job and "processes" not in job.facts and job.facts.get("distributed", "none") != "none"
        uses_nccl = gpus > 1 and (processes > 1 or unsized or health.gpus_allotted > 1)
        return ("shared-memory-low", "warning", free) if not mib or (uses_nccl and mib < _SHARED_MEMORY_MIB) else None
    over_network = job is None or max(_count(job, "nodes"), health.nodes_allotted) > 1
    if gpus and over_network and (environment.variables or {}).get("NCCL_IB_DISABLE") != "1":
        return "locked-memory-low", "warning", f"the limit is {mib} MiB, and there is an InfiniBand or RoCE adapter"
    return None


def _count(job: Job, fact: str) -> int:
    """1 unless the job certainly has more."""
    return 1 if fact in job.assumed else int(job.facts.get(fact, 1))
