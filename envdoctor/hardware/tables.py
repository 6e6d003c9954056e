"""Tables of GPU models, drivers and published torch builds."""

import re
from functools import cache, lru_cache

import msgspec

from envdoctor.model.environment import Gpu, TorchBuild
from envdoctor.model.versions import numbers, parse_version
from envdoctor.runtime.shipped import shipped_table

# The oldest driver for each CUDA major; every minor release within it runs there too.
# https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html
DRIVER_FLOORS = {11: "450.80.02", 12: "525.60.13", 13: "580"}


class PublishedBuild(msgspec.Struct, frozen=True):
    torch: str
    cuda: str
    architectures: tuple[str, ...]

    @property
    def tag(self) -> str:
        return "cu" + self.cuda.replace(".", "")


class _GpuModel(msgspec.Struct, frozen=True):
    name: str
    capability: str
    memory_mib: int | None = None


@cache
def published_builds() -> tuple[PublishedBuild, ...]:
    """The official CUDA builds of torch for Linux on x86-64."""
    return shipped_table("torch-builds", dict[str, tuple[PublishedBuild, ...]])["build"]


def _words(name: str) -> str:
    spaced = re.sub(r"[rg]tx|0(?=ti)", r"\g<0> ", name.lower())  # as in RTX3090Ti
    return f" {' '.join(re.findall('[a-z0-9]+', spaced))} "


@cache
def _models_by_words() -> dict[str, _GpuModel]:
    """The longest names first."""
    models = shipped_table("gpus", dict[str, tuple[_GpuModel, ...]])["gpu"]
    return {_words(model.name): model for model in sorted(models, key=lambda model: -len(model.name))}


@lru_cache(maxsize=1024)
def gpu_named(name: str) -> Gpu:
    """What a GPU's name says of it. Of a name that nvidia-smi cut short, only what all its endings share."""
    words = _words(name)
    if re.match(r" [2-5]0[5-9]0 ?(?:ti )?(?:\d+ ?gb? )?$", words):
        words = _words(f"RTX {name}")
    matched = next((each for each in _models_by_words() if each in words), None)
    models = [_models_by_words()[matched]] if matched else []
    if matched and name.endswith("..."):
        start = words[words.index(matched) :].rstrip() + " " * name.endswith(" ...")
        models += [model for each, model in _models_by_words().items() if each.startswith(start)]
    capabilities, sizes = {model.capability for model in models}, {model.memory_mib for model in models}
    # In a MIG profile such as 1g.10gb, the first number counts compute slices.
    size = re.search(r" \dg (\d{1,3})gb ", words) or re.search(r" (\d{1,3}) ?g(?:i?b)? ", words)
    memory = int(size[1]) * 1024 if size else sizes.pop() if len(sizes) == 1 else None
    return Gpu(name, capabilities.pop() if len(capabilities) == 1 else None, memory)


def build_tagged(torch_version: str | None) -> TorchBuild | None:
    """What a version such as `2.3.1+cu121` says of the build. No tag says nothing: default wheels have none."""
    version = parse_version(torch_version)
    if version is None or version.local is None:
        return None
    if cuda := re.match(r"cu(\d+)(\d)\b", version.local):
        level = f"{cuda[1]}.{cuda[2]}"
        twins = [b for b in published_builds() if b.cuda == level and numbers(b.torch)[:2] == version.release[:2]]
        return TorchBuild("cuda", level, twins[0].architectures if twins and not version.is_prerelease else None)
    if rocm := re.match(r"rocm(\d+(?:\.\d+)*)?", version.local):
        return TorchBuild("rocm", rocm[1])
    return {"cpu": TorchBuild("cpu"), "xpu": TorchBuild("xpu")}.get(version.local.partition(".")[0])
