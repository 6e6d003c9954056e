"""Where torch must move: the published build that suits the driver and GPUs, and its companions."""

from packaging.requirements import Requirement

from envdoctor.diagnose.torch_fit import driver_runs, has_kernels
from envdoctor.knowledge.extensions import release_for
from envdoctor.knowledge.hardware import PublishedBuild, published_builds
from envdoctor.model.environment import Environment
from envdoctor.model.versions import Placement, numbers, place

_INDEX = "https://download.pytorch.org/whl/"
_COMPANIONS = ("torchvision", "torchaudio")


def with_torch_build(
    wanted: list[Requirement], index_url: str | None, environment: Environment
) -> tuple[list[Requirement], str | None]:
    """Left to itself a resolver takes PyPI's torch, whatever CUDA that is built for."""
    torch = next((each for each in wanted if each.name == "torch"), None)
    installed = environment.packages.get("torch", "")
    on_x86_linux = environment.platform in ("linux", None) and environment.machine in ("x86_64", None)
    if not torch or not on_x86_linux or "+" in str(torch) or (index_url and not index_url.startswith(_INDEX)):
        return wanted, index_url
    if not index_url and torch.specifier and place(installed, str(torch.specifier)) is Placement.INSIDE:
        return wanted, index_url
    asked = index_url.removeprefix(_INDEX).strip("/") if index_url else None
    own = installed.partition("+")[2]
    builds = [build for build in published_builds() if torch.specifier.contains(build.torch)]
    if (asked or own) == "cpu":
        choices = [(build, "cpu") for build in builds]
    elif asked or environment.backend == "cuda" or (environment.gpus and not environment.other_vendor):
        choices = [(build, build.tag) for build in builds if _suits(build, environment)]
    else:
        choices = []
    if not choices:
        return wanted, index_url
    cuda = (environment.torch_build and environment.torch_build.version) or ""

    def distance(choice: tuple[PublishedBuild, str]) -> tuple[object, ...]:
        build, tag = choice
        release = numbers(build.torch)
        steps = [abs(ours - theirs) for ours, theirs in zip(release[:2], numbers(installed), strict=False)]
        newest = [-part for part in release]
        other_major = numbers(build.cuda)[:1] != numbers(cuda)[:1]
        nearness = steps if torch.specifier or asked else newest
        return bool(asked) and tag != asked, nearness, newest, other_major, build.cuda != cuda, numbers(build.cuda)

    build, tag = min(choices, key=distance)
    exact = {"torch": build.torch}
    exact |= {name: release for name in _COMPANIONS if (release := release_for(name, build.torch))}
    present = {*environment.packages, *(each.name for each in wanted)}
    pins = [Requirement(f"{name}=={release}+{tag}") for name, release in exact.items() if name in present]
    return [*pins, *(each for each in wanted if each.name not in exact)], _INDEX + tag


def _suits(build: PublishedBuild, environment: Environment) -> bool:
    capabilities = [gpu.compute_capability for gpu in environment.gpus or () if gpu.compute_capability]
    runs = driver_runs(environment, build.cuda) is not False
    return runs and all(has_kernels(build.architectures, each) for each in capabilities)
