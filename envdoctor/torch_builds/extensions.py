"""Packages that are compiled against torch: which files they need, and which torch each release is for."""

import re
from fnmatch import fnmatchcase
from functools import cache

import msgspec

from envdoctor.model.versions import Placement, numbers, place, release_of
from envdoctor.runtime.shipped import shipped_table

# Their other libraries are optional, or loaded only on demand.
ESSENTIAL_FILES = {
    "torchvision": ("torchvision/_C*.so",),
    "torchaudio": ("torchaudio/lib/libtorchaudio.*so", "torchaudio/lib/_torchaudio.*so"),
    "flash-attn": ("flash_attn*_cuda.*so",),
    "xformers": ("xformers/_C.*so",),
    "vllm": ("vllm/_C.*so",),
    "apex": ("fused_layer_norm_cuda.*so", "amp_C.*so"),
}
# PyPI has only their source, and installing one fetches or compiles the build for the torch that it finds.
BUILT_ON_INSTALL = ("flash-attn", "mamba-ssm", "causal-conv1d")
# The first releases that are built against NumPy 2.
FOR_NUMPY_2 = {"torch": "2.3", "pyarrow": "16", "pandas": "2.2.2", "scipy": "1.13", "scikit-learn": "1.4.2"}
# The first release of flash-attn with wheels for each torch, from .github/workflows/publish.yml at its tags.
FLASH_ATTENTION_FOR_TORCH = {
    "2.1": "2.3.1.post1", "2.2": "2.5.2", "2.3": "2.5.8", "2.4": "2.6.3", "2.5": "2.7.0", "2.6": "2.7.4",
    "2.7": "2.8.0", "2.8": "2.8.3",
}  # fmt: skip


class Pairing(msgspec.Struct, frozen=True):
    release: str
    torch: str
    or_newer: bool = False  # it keeps to torch's stable ABI

    def suits(self, torch: str) -> bool:
        """A patch release of torch keeps the symbols that its companions use."""
        ours, theirs = numbers(self.torch)[:2], numbers(torch)[:2]
        return theirs >= ours if self.or_newer else theirs == ours


def is_essential(package: str, file: str) -> bool:
    return any(fnmatchcase(file, pattern) for pattern in ESSENTIAL_FILES.get(package, ()))


@cache
def _pairings() -> dict[str, tuple[Pairing, ...]]:
    return shipped_table("torch-companions", dict[str, tuple[Pairing, ...]])


def pairing_of(package: str, version: str) -> Pairing | None:
    """Of a published release. A nightly or a vendor's build has none."""
    release = release_of(version)
    spellings = (release, f"{release}.0", re.sub(r"^(\d+\.\d+)\.\d+$", r"\1", release))  # the last is its series
    return next((each for each in _pairings().get(package, ()) if each.release in spellings), None)


def release_for(package: str, torch: str, bounds: str = "", *, earliest: bool = False) -> str | None:
    """The newest release within `bounds` that is published for this very torch, or the earliest."""
    release = re.fullmatch(r"(\d+\.\d+(?:\.\d+)?)(\.post\d+|\.\*)?(\+.*)?", torch)
    if release is None:
        return None
    pairings = _pairings().get(package, ())
    for each in reversed(pairings) if earliest else pairings:
        by_series = each.or_newer or each.torch.count(".") == 1
        is_for_it = each.suits(torch) if by_series else each.torch in (release[1], f"{release[1]}.0")
        if is_for_it and place(each.release, bounds) is Placement.INSIDE:
            return each.release
    return None
