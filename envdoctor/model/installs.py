"""What is wrong with installed files. In each, `breaks` names the distributions that cannot be imported for it."""

import re
from typing import Literal

from msgspec import Struct

BinaryKind = Literal[
    "torch-symbols",  # needs: symbols that torch lacks
    "cxx-abi",  # needs: the same, where torch has them for the other std::string
    "torch-backend",  # needs: libraries that only torch for another device has
    "cuda-major",  # needs: another major release's CUDA runtime
    "cuda-missing",  # needs: CUDA libraries that are nowhere to be found
    "cuda-symbols",  # needs: symbols that the CUDA library which loads, `found`, lacks
    "cuda-shadowed",  # needs: the wheel's libraries, for which those in the folder `found` load
    "system-library",  # needs: versions such as GLIBC_2.32, which the library `found` lacks
    "numpy-1",
]
DamageKind = Literal[
    "missing-files",  # or emptied, or cut short
    "other-python",
    "two-records",
    "overwritten",
    "local-file",
    "hidden-copy",
    "pip-and-conda",
]
Place = Literal["script folder", "PYTHONPATH", "user site", "LD_LIBRARY_PATH", "LD_PRELOAD", "conda", "system"]

# The start of a library's symbols, and the part of its wheel's name that follows `nvidia-`. Longer names come first.
CUDA_LIBRARIES = {
    "nvJitLink": "nvjitlink", "cusparseLt": "cusparselt", "cusparse": "cusparse", "cusolver": "cusolver",
    "cublas": "cublas", "cudnn": "cudnn", "nccl": "nccl", "cufft": "cufft", "curand": "curand", "cufile": "cufile",
    "cuFile": "cufile", "cupti": "cuda-cupti", "nvrtc": "cuda-nvrtc", "nvshmem": "nvshmem", "cuda": "cuda-runtime",
}  # fmt: skip
_CUDA_NAME = re.compile(rf"(?!libcuda\.)(?:lib|_*)({'|'.join(CUDA_LIBRARIES)})")
# Their wheels for each CUDA release put a library of one name into one folder. The others can lie side by side.
SHARED_WHEEL = re.compile(r"nvidia-(cudnn|nccl|cusparselt|nvshmem)-cu\d+")
TORCH_SYMBOL = re.compile(r"_Z(?:T[VIS]|GV)?N[KRO]*(?:2at|3c10|4c10d|5torch|6caffe2)|aoti_torch_|torch_|THP[A-Z]")
TORCH_DEVICE_LIBRARY = re.compile(r"lib(?:c10|torch)_(cuda|hip|xpu)\w*\.so")


class BinaryFault(Struct, frozen=True, omit_defaults=True):
    package: str
    kind: BinaryKind
    file: str  # below site-packages
    needs: tuple[str, ...] = ()  # the first few
    count: int = 0
    found: str | None = None
    place: Place | None = None  # of what was found
    breaks: tuple[str, ...] = ()


class Damage(Struct, frozen=True, omit_defaults=True):
    package: str  # or a module of the standard library, for a local file
    kind: DamageKind
    paths: tuple[str, ...] = ()  # the first few
    count: int = 0
    versions: tuple[str, ...] = ()  # the one in use first
    place: Place | None = None
    breaks: tuple[str, ...] = ()


class Toolchain(Struct, frozen=True):
    """What is there for kernels that are compiled as a job runs."""

    c: bool
    cxx: bool
    python_headers: bool


def cuda_wheel_of(name: str) -> str | None:
    """Which of NVIDIA's wheels a symbol or a library's file name belongs to. The driver's libcuda is in none."""
    match = _CUDA_NAME.match(name)
    return CUDA_LIBRARIES[match[1]] if match else None
