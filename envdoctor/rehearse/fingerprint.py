"""What could change a probe's result, apart from the files that it loads."""

import os
import platform
from contextlib import suppress
from pathlib import Path

from envdoctor.knowledge.cache import digest, own_code
from envdoctor.knowledge.rule import Rules
from envdoctor.knowledge.shipped import shipped_folder
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.rehearse.footprint import marks
from envdoctor.rehearse.target import Target
from envdoctor.rehearse.variables import worker_variables

_FACTS = (
    "interpreter", "python", "platform", "machine", "glibc", "user_site", "driver", "driver_cuda", "compat_driver",
    "gpus", "nvcc", "torch_build", "packages", "origins", "binary_faults", "damage", "toolchain",
)  # fmt: skip
_VARIABLES = (
    "PATH", "HOME", "LANG", "CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CPATH", "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "CONDA_PREFIX", "LOADEDMODULES",
)  # fmt: skip
_VARIABLE_PREFIXES = (
    # Python and the system
    "PYTHON", "LD_", "DYLD_", "LC_ALL", "LC_CTYPE", "GLIBC_", "MALLOC_", "OPENSSL_", "SETUPTOOLS_",
    # devices, and what joins them
    "CUDA", "CUBLAS", "CUDNN", "NVIDIA_", "NVTE_", "HIP", "ROC", "HSA_", "MIOPEN_", "NCCL_", "GLOO_", "UCX_", "FI_",
    # arithmetic
    "OMP_", "GOMP_", "KMP_", "MKL", "OPENBLAS_", "ONEDNN_", "DNNL_", "ATEN_", "NPY_", "NUMPY_",
    # the libraries
    "TORCH", "PYTORCH", "TRITON_", "TRANSFORMERS_", "HF_", "USE_", "DISABLE_", "FORCE_", "PEFT_", "TRL_", "BNB_", "DS_",
    "FLASH_", "XFORMERS_", "UNSLOTH_", "AXOLOTL_", "SAFETENSORS_", "TF_", "XLA_", "PJRT_", "PROTOCOL_BUFFERS_",
)  # fmt: skip


def fingerprint(environment: Environment, job: Job, rules: Rules, target: Target) -> str:
    """The same on like nodes, and from one job to the next."""
    assert environment.interpreter
    probes = sorted(map(str, shipped_folder("probes").glob("**/*.py")))
    return digest(
        [
            [getattr(environment, name) for name in _FACTS],
            [job.facts, job.options, job.model and job.model.config],
            [marks([environment.interpreter, *probes]), own_code(), rules],
            [target, _variables(target), _processor(), platform.release()],
            # Of a GPU that NVML does not know, only this says that it and its driver are the same.
            [platform.node(), _start_of("/proc/sys/kernel/random/boot_id")] if target == "any" else None,
        ]
    )


def _variables(target: Target) -> list[str]:
    # Where the GPUs' models are known, it does not matter which of them a task was given.
    variables = worker_variables("", {} if target == "any" else {"CUDA_VISIBLE_DEVICES": None})
    if "PYTHONPATH" in variables:
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, variables["PYTHONPATH"].split(os.pathsep)))
    names = sorted(name for name in variables if name in _VARIABLES or name.startswith(_VARIABLE_PREFIXES))
    return [f"{name}={variables[name]!a}" for name in names]


def _processor() -> list[str]:
    """A wheel may use instructions that another node lacks."""
    lines = _start_of("/proc/cpuinfo").partition("\n\n")[0].splitlines()
    return [line for line in lines if line.startswith(("model name", "flags", "Features", "CPU part"))]


def _start_of(path: str) -> str:
    with suppress(OSError), Path(path).open(errors="replace") as file:
        return file.read(8192)
    return ""
