"""What each finding about node health says. One that shares a cause with a rule has its id and title, and merges."""

from collections.abc import Iterable
from typing import NamedTuple

from envdoctor.model.finding import Finding, Fix, Severity

_MEMORY_ERRORS = "https://docs.nvidia.com/deploy/a100-gpu-mem-error-mgmt/index.html"
_NCCL_GUIDE = "https://github.com/NVIDIA/nccl/blob/v2.30.7-1/docs/userguide/source/troubleshooting"
_RESET = "Use another GPU or node, and have this GPU reset (nvidia-smi --gpu-reset)"


class _Words(NamedTuple):
    title: str
    explanation: str
    fix: str
    source: str | None = None


_WORDS = {
    "gpu-missing": _Words(
        "A GPU that the scheduler gave the job is missing",
        "The driver has fewer GPUs than the job was promised, so a process that reaches for the missing one fails.",
        "Leave CUDA_VISIBLE_DEVICES as the scheduler sets it; if it is, have the node checked (nvidia-smi -L)",
    ),
    "gpu-needs-reset": _Words("A GPU needs a reset", "The driver refuses all work on it until then.", _RESET),
    "gpu-memory-fault": _Words(
        "The GPU reports a hardware fault",
        "Its memory had an error that ECC could not correct, and nothing shows that the GPU has recovered.",
        _RESET,
        _MEMORY_ERRORS,
    ),
    "gpu-memory-fault-contained": _Words(
        "A GPU has had a memory error, and awaits a reset",
        "This model takes the bad page out of use, so new jobs should be safe. A reset repairs it for good.",
        "Have the GPU reset when it is next idle",
        _MEMORY_ERRORS,
    ),
    "gpu-row-remap-failed": _Words(
        "A GPU failed to remap a bad row of its memory",
        "It can no longer replace failing memory with spare rows, and a reset does not cure that.",
        "Use another GPU or node, and have this GPU checked for replacement",
        _MEMORY_ERRORS,
    ),
    "fabric-manager-not-running": _Words(
        "NVIDIA's fabric manager is not running",
        "On a machine with NVSwitch, CUDA starts only once each GPU has registered with it. nvidia-smi works anyway.",
        "Have nvidia-fabricmanager started, in the same version as the driver",
        "https://github.com/NVIDIA/NVSentinel/issues/883",
    ),
    "gpu-slowdown": _Words(
        "A GPU is being slowed by heat or by its power supply",
        "A hardware slowdown halves its clocks or worse, and every other GPU of the job waits for it at each step.",
        "Use another node, and have this one's cooling and power checked",
    ),
    "gpu-leftover-processes": _Words(
        "Other processes are on the job's GPU",
        "They may be left over from an earlier job. The memory that they hold is not there for this one.",
        "End them if they are yours (nvidia-smi lists them), or use another GPU",
    ),
    "mig-without-instance": _Words(
        "A GPU is in MIG mode and has no instance for the job",
        "Under MIG, CUDA runs only on instances, never on the GPU itself.",
        "Ask for a MIG instance or a whole GPU, or have MIG turned off (nvidia-smi -mig 0)",
    ),
    "mig-with-several-processes": _Words(
        "A job of several processes has MIG instances, not whole GPUs",
        "NCCL takes two instances of one GPU for the same device, and instances have no peer-to-peer link.",
        "Ask for whole GPUs, or run one process",
        "https://github.com/NVIDIA/nccl/issues/1716",
    ),
    "shared-memory-low": _Words(
        "There is too little shared memory",
        "NCCL and the DataLoader's workers pass data through /dev/shm, which has 64 MB in a container by default.",
        "Clear /dev/shm, or give the container more: --shm-size=8g, or in Kubernetes an emptyDir of medium Memory",
        f"{_NCCL_GUIDE}/runtime_and_mpi_issues.rst",
    ),
    "locked-memory-low": _Words(
        "Too little memory may be locked for InfiniBand",
        "NCCL pins the buffers that it sends between nodes, and fails in ibv_reg_mr when it reaches the limit.",
        "Lift the limit: ulimit -l unlimited, LimitMEMLOCK=infinity for the scheduler, or --ulimit memlock=-1",
        f"{_NCCL_GUIDE}/networking_troubleshooting.rst",
    ),
    "scratch-space-low": _Words(
        "The temporary folder is full, or nearly",
        "Compiled kernels, the launcher's files and the DataLoader's sockets are written there.",
        "Free some space, or point TMPDIR at a larger disk",
    ),
}
IDS = frozenset(_WORDS)


def finding(finding_id: str, severity: Severity, evidence: Iterable[str]) -> Finding:
    words = _WORDS[finding_id]
    return Finding(
        id=finding_id,
        severity=severity,
        certainty="known",
        title=words.title,
        explanation=words.explanation,
        evidence=tuple(evidence),
        fixes=(Fix(words.fix),),
        sources=(words.source,) if words.source else (),
    )
