"""Faults of installed files, and the names by which torch's and NVIDIA's libraries are recognised.

The values of the `Literal` types are stored in reports. They are ids, and no message shows them as they are.
"""

import re
from typing import Literal

from msgspec import Struct

# The comments say what `BinaryFault.needs` and `BinaryFault.found` hold for each kind.
BinaryKind = Literal[
    "torch-symbols",  # needs: symbols that torch lacks
    "cxx-abi",  # needs: the same, where torch has them for the other std::string
    "torch-backend",  # needs: libraries that only torch for another device has
    "cuda-major",  # needs: another major release's CUDA runtime
    "cuda-missing",  # needs: CUDA libraries that are nowhere to be found
    "cuda-symbols",  # needs: symbols that the CUDA library which loads, `found`, lacks
    "cuda-shadowed",  # needs: the wheels' libraries that are shadowed by those in the folder `found`
    "system-library",  # needs: versions such as GLIBC_2.32, which the library `found` lacks
    "numpy-1",  # compiled against NumPy 1, beside NumPy 2
]
DamageKind = Literal[
    "missing-files",  # files are gone, empty or truncated
    "other-python",  # its extension modules are compiled for another Python
    "two-records",  # one folder has dist-info for two of its releases
    "overwritten",  # many of its files differ from its RECORD
    "local-file",  # an unrelated file of the same name is imported in its place
    "hidden-copy",  # another copy of it is imported in its place
    "pip-and-conda",  # pip has replaced the release that conda installed
]
# The part of Python's or the linker's search path in which a file was found.
SearchLocation = Literal["script folder", "PYTHONPATH", "user site", "LD_LIBRARY_PATH", "LD_PRELOAD", "conda", "system"]

MAX_EXAMPLES = 3  # how many of its files or symbols a fault lists

# The prefix of a library's symbols, and the part of its wheel's name that follows `nvidia-`. Longer names come first.
CUDA_LIBRARIES = {
    "nvJitLink": "nvjitlink", "cusparseLt": "cusparselt", "cusparse": "cusparse", "cusolver": "cusolver",
    "cublas": "cublas", "cudnn": "cudnn", "nccl": "nccl", "cufft": "cufft", "curand": "curand", "cufile": "cufile",
    "cuFile": "cufile", "cupti": "cuda-cupti", "nvrtc": "cuda-nvrtc", "nvshmem": "nvshmem", "cuda": "cuda-runtime",
}  # fmt: skip
_CUDA_NAME = re.compile(rf"(?!libcuda\.)(?:lib|_*)({'|'.join(CUDA_LIBRARIES)})")
# These wheels install the same files for every CUDA release. NVIDIA's other wheels can be installed side by side.
SHARED_WHEEL = re.compile(r"nvidia-(cudnn|nccl|cusparselt|nvshmem)-cu\d+")
TORCH_SYMBOL = re.compile(r"_Z(?:T[VIS]|GV)?N[KRO]*(?:2at|3c10|4c10d|5torch|6caffe2)|aoti_torch_|torch_|THP[A-Z]")
TORCH_DEVICE_LIBRARY = re.compile(r"lib(?:c10|torch)_(cuda|hip|xpu)\w*\.so")


class BinaryFault(Struct, frozen=True, omit_defaults=True):
    """A shared library of a package that cannot load, or that gets the wrong dependencies."""

    package: str  # empty if an error message does not show which
    kind: BinaryKind
    file: str  # below site-packages; empty if no file was read
    needs: tuple[str, ...] = ()  # the first few
    count: int = 0  # how many there are in all
    found: str | None = None
    place: SearchLocation | None = None  # where `found` is
    breaks: tuple[str, ...] = ()  # the distributions that cannot be imported because of it


class Damage(Struct, frozen=True, omit_defaults=True):
    """A package whose files are missing, overwritten, doubled or shadowed."""

    package: str  # or a module of the standard library, for a local file
    kind: DamageKind
    paths: tuple[str, ...] = ()  # the first few
    count: int = 0  # how many there are in all
    versions: tuple[str, ...] = ()  # the one in use first
    place: SearchLocation | None = None  # where the shadowing file or copy is
    breaks: tuple[str, ...] = ()  # the distributions that cannot be imported because of it


class Toolchain(Struct, frozen=True):
    """Which of the tools for compiling kernels at run time are present."""

    c: bool
    cxx: bool
    python_headers: bool


def cuda_wheel_of(name: str) -> str | None:
    """Returns which of NVIDIA's wheels has this symbol or library, such as `cublas`. None has the driver's libcuda."""
    match = _CUDA_NAME.match(name)
    return CUDA_LIBRARIES[match[1]] if match else None
