"""Findings about reaching the GPUs at all."""

from collections.abc import Iterator, Sequence

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix, Severity
from envdoctor.model.probe import ProbeResult

_REBOOT = "Have the machine rebooted"
# NVML's state -> id, severity, title, explanation, fix. No driver at all is no fault: it may be a login node.
_FAULTS: dict[str, tuple[str, Severity, str, str, str]] = {
    "mismatch": (
        "driver-library-mismatch",
        "error",
        "The NVIDIA driver's library and kernel module are different versions",
        "This driver/library mismatch usually follows an upgrade without a reboot. CUDA cannot start until they agree.",
        _REBOOT,
    ),
    "lost": (
        "gpu-lost",
        "error",
        "A GPU is lost: it has fallen off the bus",
        "The driver can no longer reach it, and jobs on this machine fail or hang when they start CUDA.",
        "Use another node, and have this one reset or its GPU reseated",
    ),
    "hung": (
        "nvml-hung",
        "warning",
        "The NVIDIA driver hung and did not answer in time",
        "A sick GPU can block every call into the driver. If nvidia-smi hangs too, so will the job.",
        "Use another node, and have this one rebooted",
    ),
    "denied": (
        "gpu-access-denied",
        "warning",
        "The NVIDIA driver denied permission to use the GPUs",
        "This user or container may not open /dev/nvidia*.",
        "Ask the scheduler or container runtime for a GPU, or check the permissions of /dev/nvidia*",
    ),
    "failed": (
        "nvml-failed",
        "warning",
        "The NVIDIA driver could not be queried",
        "NVML answered with an error, so the GPUs are unknown.",
        "See whether nvidia-smi works",
    ),
}
IDS = frozenset({"gpu-required", *(fault[0] for fault in _FAULTS.values())})


def why_no_gpu(environment: Environment) -> str:
    problem = environment.nvml_problem
    if problem and problem.state == "no-driver":
        return "no NVIDIA driver was found"
    if problem and problem.state == "driver-not-loaded":
        return "the NVIDIA driver is installed but not loaded"
    if problem:
        return problem.detail
    if environment.gpus_hidden:
        return f"CUDA_VISIBLE_DEVICES hides all {environment.gpus_hidden}"
    return "none is visible"


def gpu_findings(environment: Environment, probes: Sequence[ProbeResult], require_gpu: bool) -> Iterator[Finding]:
    problem = environment.nvml_problem
    fault = _FAULTS.get(problem.state) if problem else None
    if problem and fault:
        finding_id, severity, title, explanation, advice = fault
        if require_gpu:
            severity = "error"
        elif environment.backend == "cpu":
            severity = "warning"  # this torch will not touch the GPU
        if environment.wsl and advice == _REBOOT:
            advice = "Restart WSL (wsl --shutdown); its driver belongs to Windows"
        yield Finding(
            id=finding_id,
            severity=severity,
            certainty="known",
            title=title,
            explanation=explanation,
            evidence=(problem.detail,),
            fixes=(Fix(advice),),
        )
    elif require_gpu and _certainly_no_gpu(environment, probes):
        yield Finding(
            id="gpu-required",
            severity="error",
            certainty="known",
            title="A GPU is required, and none can be used",
            explanation="--require-gpu was given. A login node has none, and a container sees only those passed to it.",
            evidence=(why_no_gpu(environment),),
            fixes=(Fix("Run on a compute node, or give the job or container a GPU"),),
        )


def _ran_on_gpu(probes: Sequence[ProbeResult]) -> bool:
    return any(probe.device != "cpu" for probe in probes)


def _certainly_no_gpu(environment: Environment, probes: Sequence[ProbeResult]) -> bool:
    rocm_found_none = environment.backend == "rocm" and any(p.name == "device" and p.status == "passed" for p in probes)
    return not _ran_on_gpu(probes) and (environment.gpus == () or rocm_found_none)


def gpu_gap(environment: Environment, probes: Sequence[ProbeResult], require_gpu: bool) -> str | None:
    """Why the GPU that the job will use went unchecked, if it did."""
    if _ran_on_gpu(probes):
        return None
    if probes and environment.backend in ("xpu", "mps"):
        return "GPU not checked: probes run on NVIDIA and AMD GPUs only"
    if environment.backend in ("cuda", "rocm") and (environment.gpus == () or (probes and not environment.gpus)):
        return "GPU not checked; rerun on a compute node"
    if environment.gpus is None and (require_gpu or (environment.nvml_problem and environment.backend != "cpu")):
        return "GPU not checked: nothing is known about it"
    return None
