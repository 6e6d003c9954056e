"""The environment variables of a probe worker."""

import os
from collections.abc import Mapping

# Inside a job these would make the worker join the job's own process group, or take on its launcher's settings.
_DROPPED = (
    "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "NODE_RANK", "ROLE_RANK",
    "TRANSFORMERS_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "HF_MODULES_CACHE",
    "PYTHONINSPECT", "PYTHONOPTIMIZE", "PYTHONWARNINGS",
)  # fmt: skip
_DROPPED_PREFIXES = (
    "MASTER_", "ACCELERATE_", "FSDP_", "DEEPSPEED_", "PARALLELISM_CONFIG_", "TORCHELASTIC_", "SM_",
    "OMPI_", "PMI_", "PMIX_", "MPI_", "MV2_",
)  # fmt: skip
_FIXED = {
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RES_OPTIONS": "attempts:0",  # no name server is asked; torch's ranks look up even the loopback address
    "WANDB_MODE": "disabled",
    "TOKENIZERS_PARALLELISM": "false",
    # One thread suits both a tiny model and a shared login node.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_IN_SCRATCH = ("TMPDIR", "HF_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")


def gpu_names(count: int) -> list[str]:
    """What CUDA_VISIBLE_DEVICES calls each of the visible GPUs."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [entry.strip() for entry in visible.split(",")][:count] if visible else list(map(str, range(count)))


def worker_variables(scratch: str, changes: Mapping[str, str | None]) -> dict[str, str]:
    """Our own variables, made safe for a probe. A change of None unsets."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in _DROPPED and not name.startswith(_DROPPED_PREFIXES)
    }
    changed = variables | _FIXED | dict.fromkeys(_IN_SCRATCH, scratch) | dict(changes)
    return {name: value for name, value in changed.items() if value is not None}
