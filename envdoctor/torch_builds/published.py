"""The table of torch's published CUDA builds, and what the local tag of a version says of its build."""

import re
from functools import cache

import msgspec

from envdoctor.model.environment import TorchBuild
from envdoctor.model.versions import numbers, parse_version
from envdoctor.runtime.shipped import shipped_table


class PublishedBuild(msgspec.Struct, frozen=True):
    """One series of torch, built for one CUDA version."""

    torch: str
    cuda: str
    architectures: tuple[str, ...]

    @property
    def tag(self) -> str:
        return "cu" + self.cuda.replace(".", "")


@cache
def published_builds() -> tuple[PublishedBuild, ...]:
    """Returns the official CUDA builds of torch for Linux on x86-64."""
    return shipped_table("torch-builds", dict[str, tuple[PublishedBuild, ...]])["build"]


def build_tagged(torch_version: str | None) -> TorchBuild | None:
    """Returns the build that a version such as `2.3.1+cu121` names. None without a tag, as PyPI's wheels have none."""
    version = parse_version(torch_version)
    if version is None or version.local is None:
        return None
    if tag := re.match(r"cu(\d+)(\d)\b", version.local):
        cuda = f"{tag[1]}.{tag[2]}"
        for build in published_builds():
            if build.cuda == cuda and numbers(build.torch)[:2] == version.release[:2] and not version.is_prerelease:
                return TorchBuild("cuda", cuda, build.architectures)
        return TorchBuild("cuda", cuda)
    if tag := re.match(r"rocm(\d+(?:\.\d+)*)?", version.local):
        return TorchBuild("rocm", tag[1])
    return {"cpu": TorchBuild("cpu"), "xpu": TorchBuild("xpu")}.get(version.local.partition(".")[0])
