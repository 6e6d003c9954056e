"""Chooses the release and build of torch that a fix installs. `check` and `fix` both ask `choose_torch`."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from envdoctor.hardware.tables import PublishedBuild, build_tagged, published_builds
from envdoctor.model.environment import Environment
from envdoctor.model.versions import Placement, numbers, parse_version, place, release_of
from envdoctor.torch_builds.fit import driver_runs, has_kernels
from envdoctor.torch_builds.releases import series_record, torch_releases

TORCH_INDEX = "https://download.pytorch.org/whl/"
ANY_CUDA = "cuda"  # in place of a tag: whichever CUDA build suits the machine
_PUBLIC_TAG = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]+")
_LAST_FOR_OLD_GLIBC = (2, 6)  # later wheels need glibc 2.28


class UnsafeFix(Exception):
    """No command makes this change without harm. The message is a sentence that says why."""


class TorchChoice(NamedTuple):
    release: str
    tag: str | None  # of the build, such as cu128; None where it is whatever PyPI has for the platform
    from_pypi: bool

    def pin(self, name: str, release: str) -> str:
        """The requirement for torch, or for a companion from the same index."""
        return f"{name}=={release}" if self.from_pypi else f"{name}=={release}+{self.tag}"

    @property
    def index_url(self) -> str | None:
        return None if self.from_pypi else f"{TORCH_INDEX}{self.tag}"

    @property
    def cuda_major(self) -> int | None:
        return _cuda_major(self.tag)

    def __str__(self) -> str:
        if cuda := re.fullmatch(r"cu(\d+)(\d)", self.tag or ""):
            return f"torch {self.release} built for CUDA {cuda[1]}.{cuda[2]}"
        return f"torch {self.release} for the CPU" if self.tag == "cpu" else f"torch {self.release}"


def installed_torch(environment: Environment) -> TorchChoice | None:
    """The installed torch as it would be asked for again; None if it is unknown, or on no index."""
    text = environment.packages.get("torch", "")
    version = parse_version(text.replace(".*", ""))
    if version is None or version.is_prerelease or not _PUBLIC_TAG.fullmatch(version.local or "cpu"):
        return None
    release, tag = version.base_version, version.local or _tag_of_build(environment)
    if "*" in text or len(version.release) < 3:
        release = ".".join(map(str, version.release[:2])) + ".*"
    # torch's own files give a tag even where its wheel, from PyPI, has none. In a paste a tag means another index.
    tag_is_telling = version.local is not None and environment.interpreter is None
    from_pypi = tag is None or (tag == _pypi_tag(release, environment) and not tag_is_telling)
    return TorchChoice(release, tag, from_pypi)


def cuda_generation(environment: Environment) -> int | None:
    """The major release of CUDA that torch is built for, or else that of PyPI's wheel."""
    if environment.torch_build:
        cuda = environment.torch_build.version if environment.backend == "cuda" else None
        return next(iter(numbers(cuda or "")), None)
    installed = installed_torch(environment)
    return _cuda_major(installed.tag or _pypi_tag(installed.release, environment)) if installed else None


def has_no_driver(environment: Environment) -> bool:
    """Is it known that NVIDIA's driver is not on this machine?"""
    return environment.platform == "macos" or (environment.gpus == () and not environment.driver)


def wants_cuda_in_vain(environment: Environment) -> bool:
    """Would a CUDA build of torch find nothing to run on here?"""
    return has_no_driver(environment) or (environment.other_vendor and not environment.gpus)


def choose_torch(
    environment: Environment,
    admits: Callable[[str], bool],
    *,
    tag: str | None = None,
    exact: str | None = None,
    newest: bool = False,
) -> TorchChoice:
    """The published torch nearest to the installed one, or the newest, that suits the machine. Raises UnsafeFix.

    `admits` says which releases will do, and `exact` adds one that the tables may lack. Without a `tag` the kind of
    build stays as it is: a CPU torch is not replaced by a CUDA one, nor a login node's CUDA torch by a CPU one.
    """
    installed = installed_torch(environment)
    own = installed.tag if installed else _tag_of_build(environment)
    knows_machine = environment.gpus or environment.driver or environment.driver_cuda
    if tag == ANY_CUDA and not (installed or environment.lacks("torch") or knows_machine):
        raise UnsafeFix("The build to take depends on the GPU and its driver, which are unknown")
    releases = [each.torch for each in torch_releases()]
    releases += [each for each in (installed and installed.release, exact) if each and "*" not in each]
    releases = [each for each in dict.fromkeys(releases) if admits(each) and _has_wheels(each, environment)]
    choices = list(_builds(releases, tag or _kind_to_keep(own, environment), environment))
    if not choices:
        raise UnsafeFix("No published build of such a torch is known to suit this machine and its Python")

    present = numbers(release_of(environment.packages.get("torch", "")))[:3]
    generation = cuda_generation(environment)
    driver_is_known = bool(environment.driver or environment.driver_cuda)
    level = numbers((environment.driver_cuda or "99.9").replace(".", ""))
    uses_pypi = installed.from_pypi if installed else environment.lacks("torch")
    # On a login node the GPUs are unknown, and may be any that the installed build serves.
    served = (environment.torch_build.architectures or ()) if environment.torch_build and not environment.gpus else ()

    def distance(choice: TorchChoice) -> tuple[object, ...]:
        release, cuda = numbers(choice.release), numbers(choice.tag or "")
        steps = [abs(ours - theirs) for ours, theirs in zip(release[:2], present, strict=False)]
        # Another generation may need another driver, so where none is known it is the last thing to change.
        other_generation = generation is not None and choice.cuda_major not in (None, generation)
        is_default = choice.tag == _pypi_tag(choice.release, environment)
        return (
            tag not in (None, ANY_CUDA, choice.tag),
            other_generation and not driver_is_known,
            ([], False) if newest else (steps, release != present),
            [-part for part in release],
            other_generation,
            len(set(served) - set(_architectures(choice))),
            not (is_default if uses_pypi and release != present else choice.tag == own),
            cuda > level,
            not (is_default or environment.gpus),
            cuda,
        )

    best = min(choices, key=distance)
    # An installer cannot tell two builds of one release apart by the bare number. And PyPI has CUDA only for Linux.
    is_default = best.tag == _pypi_tag(best.release, environment) and (tag is None or environment.platform == "linux")
    on_pypi = uses_pypi and is_default and numbers(best.release) != present
    return best._replace(from_pypi=on_pypi or best.tag is None)


def _architectures(choice: TorchChoice) -> tuple[str, ...]:
    build = build_tagged(f"{choice.release}+{choice.tag}")
    return (build.architectures or ()) if build else ()


def _kind_to_keep(own: str | None, environment: Environment) -> str | None:
    """`cpu`, ANY_CUDA, or None for PyPI's wheel."""
    if environment.platform == "macos":
        return None
    if environment.other_vendor or (own and own != "cpu" and not _cuda_major(own)):
        raise UnsafeFix("Take it from the index that your torch came from: PyPI's is built for NVIDIA's GPUs")
    if own == "cpu" or (environment.lacks("torch") and has_no_driver(environment)):
        return "cpu"
    if own or environment.gpus:
        return ANY_CUDA
    if "torch" not in environment.packages and not environment.lacks("torch"):
        raise UnsafeFix("The build to take depends on the installed torch, which is unknown")
    return ANY_CUDA if environment.platform != "windows" and _is_x86(environment) else None


def _builds(releases: list[str], kind: str | None, environment: Environment) -> Iterator[TorchChoice]:
    if kind is None or kind == "cpu":
        # On ARM the CPU index has wheels with a tag and without, by release.
        if kind and not _is_x86(environment):
            raise UnsafeFix(f"Take it from {TORCH_INDEX}cpu, with the torchvision and torchaudio that belong to it")
        yield from (TorchChoice(release, kind, kind is None) for release in releases)
        return
    if not _is_x86(environment) or not (kind == ANY_CUDA or _cuda_major(kind)):
        raise UnsafeFix("Choose the build for this machine at pytorch.org/get-started")
    for release in releases:
        for build in published_builds():
            if numbers(build.torch)[:2] == numbers(release)[:2] and _suits(build, environment):
                yield TorchChoice(release, build.tag, False)


def _suits(build: PublishedBuild, environment: Environment) -> bool:
    capabilities = [gpu.compute_capability for gpu in environment.gpus or () if gpu.compute_capability]
    runs = driver_runs(environment, build.cuda) is not False
    return runs and all(has_kernels(build.architectures, each) for each in capabilities)


def _has_wheels(release: str, environment: Environment) -> bool:
    record = series_record(release)
    python = ".".join(map(str, numbers(environment.python or "")[:2]))
    if record and place(python, record.python) is Placement.OUTSIDE:
        return False
    old_glibc = (0,) < numbers(environment.glibc or "") < (2, 28)
    return not (old_glibc and numbers(release)[:2] > _LAST_FOR_OLD_GLIBC)


def _is_x86(environment: Environment) -> bool:
    return (environment.machine or "x86_64").lower() in ("x86_64", "amd64")


def _pypi_tag(release: str, environment: Environment) -> str | None:
    """The build that PyPI has for this platform."""
    if environment.platform == "windows":
        return "cpu"
    if environment.platform == "macos":
        return None
    if not _is_x86(environment):
        return "cpu" if numbers(release)[:2] < (2, 11) else None
    record = series_record(release)
    return record.pypi_tag if record else None


def _tag_of_build(environment: Environment) -> str | None:
    build = environment.torch_build
    if build is None or environment.platform == "macos" or build.backend == "mps":
        return None
    if build.backend == "cuda":
        return "cu" + "".join(map(str, numbers(build.version)[:2])) if build.version else None
    return build.backend + (build.version or "")


def _cuda_major(tag: str | None) -> int | None:
    match = re.fullmatch(r"cu(\d{1,2})\d", tag or "")
    return int(match[1]) if match else None
