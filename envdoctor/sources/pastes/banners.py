"""Reads the versions that programs print in passing: in banners, and in errors that say what they found."""

import re

from envdoctor.hardware.gpu_models import gpu_named
from envdoctor.sources.pastes.claims import Claims, Trust
from envdoctor.sources.pastes.labels import parse_mebibytes, read_system
from envdoctor.sources.pastes.lines import PasteLine
from envdoctor.sources.pastes.names import known_package, listed_package

_VERSION = r"\d+\.[\w.+]{1,60}"
# A quick test that spares most lines the patterns below.
_MAY_BE_BANNER = re.compile(
    r"Unsloth|Max memory|CUDA Toolkit|Xformers|compilation tools|ou have|found |ou are using|NumPy|Using P"
)
_UNSLOTH_LINE = re.compile(r"==\(\(====\)\)==|Unsloth \d{4}\.|[tT]orch: \d.*CUDA Toolkit|Bfloat16 = ")
_UNSLOTH_ITEM = re.compile(rf"\b([A-Za-z]+)(?::| =|(?<=Unsloth)|(?<=release)) ({_VERSION})")
_UNSLOTH_GPU = re.compile(
    r"(?:GPU: |/\| |^)([A-Za-z][\w ()-]{1,60})\. (?:Num GPUs = (\d{1,3})\. )?Max memory: ([\d.]+ GB)"
    r"\. Platform ?[:=] (\w+)"
)
_CAPABILITY = re.compile(r"CUDA(?::| =) (\d+\.\d)\. CUDA Toolkit(?::| =) (\d+\.\d)")
_NVCC = re.compile(r"Cuda compilation tools, release (\d+\.\d+)")
_FOUND_VERSION = (
    re.compile(rf"(?:but you have|but found|[Yy]ou are using) ([\w.-]{{1,60}})(?:==| version | )({_VERSION})"),
    re.compile(rf"^(PyTorch|Python) \S+ (?:with CUDA \w+ )?\(you have ({_VERSION})\)"),  # xformers
    re.compile(r"(NumPy) (\d\.\d+\.\d+) as it may crash"),
    re.compile(rf"^Using (Python) ({_VERSION}) environment at"),  # uv
)


def read_banner(line: PasteLine, claims: Claims) -> bool:
    """Adds the claims of a banner or an error message. Returns whether the line is one."""
    text = line.text
    if not _MAY_BE_BANNER.search(text):
        return False
    if gpu := _UNSLOTH_GPU.search(text):
        claims.add_gpu_list([gpu_named(gpu[1])], Trust.LISTED)
        claims.add_detail("gpu_count", gpu[2] and int(gpu[2]))
        claims.add_detail("gpu_memory", parse_mebibytes(gpu[3]))
        read_system(gpu[4], claims)
    if _UNSLOTH_LINE.search(text):
        for label, version in _UNSLOTH_ITEM.findall(text):
            if name := known_package("unsloth" if label == "release" else label):
                claims.add_package(name, version, Trust.IMPORTED)
        if cuda := _CAPABILITY.search(text):
            claims.add_detail("capability", cuda[1])
            claims.add_fact("torch_cuda", cuda[2])
        return True
    if nvcc := _NVCC.search(text):
        claims.add_fact("nvcc", nvcc[1])
    found = [match for pattern in _FOUND_VERSION if (match := pattern.search(text))]
    for match in found:
        is_requirement = "==" in match[0] or "which is incompatible" in text
        if name := known_package(match[1]) or (listed_package(match[1]) if is_requirement else None):
            claims.add_package(name, match[2], Trust.LISTED)
    return bool(gpu or nvcc or found)
