"""The installed packages as the resolver needs them: their versions, their requirements, and which must not change."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from packaging.markers import UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.apidrift.record.releases import covers, history
from envdoctor.installed.interpreter.find import Interpreter, install_folders
from envdoctor.installed.packages import installed_packages
from envdoctor.model.environment import Environment
from envdoctor.model.errors import unknown_name
from envdoctor.model.versions import parse_version

_TIED_TO_TORCH = re.compile(
    r"torch(vision|audio|codec)?|(pytorch-)?triton(-rocm|-xpu)?|xformers|flash-attn(-3)?|vllm|apex|mamba-ssm"
    r"|causal-conv1d|transformer-engine.*|nvidia-(?!ml-py).*|cuda-(bindings|toolkit)"
)
_PUBLIC_LOCAL_TAG = re.compile(r"cpu|xpu|cu\d|rocm|pt\d|torch\d")
_PLATFORM_MARKERS = {"linux": ("linux", "Linux"), "windows": ("win32", "Windows"), "macos": ("darwin", "Darwin")}


class InstalledPackage(NamedTuple):
    """One installed distribution."""

    version: Version | None  # None if it cannot be parsed
    declared: tuple[Requirement, ...]
    requires: tuple[Requirement, ...]  # the declared requirements whose markers apply in this environment
    folder: str = ""


class InstalledPackages(NamedTuple):
    """All the distributions of a live or pasted environment, by canonical name."""

    environment: Environment
    packages: dict[str, InstalledPackage]
    pinned: dict[str, str]  # the packages that no plan may change, each with the reason
    markers: dict[str, str]

    @classmethod
    def load(
        cls, environment: Environment, interpreter: Interpreter | None, keep: Collection[str]
    ) -> "InstalledPackages":
        """Reads requirements from the interpreter's metadata or, for a paste, from the record of releases."""
        markers = interpreter.markers if interpreter else _markers_for_paste(environment)
        distributions = installed_packages(interpreter) if interpreter else {}
        folders = install_folders(interpreter) if interpreter else []
        packages, pinned = {}, {}
        for name, version_text in environment.packages.items():
            if not is_canonical_name(name):
                continue
            distribution, version = distributions.get(name), parse_version(version_text)
            lines = distribution.requires if distribution else _recorded_requirements(name, version_text)
            declared = tuple(_parse_requirements(lines))
            requires = tuple(requirement for requirement in declared if marker_applies(requirement, markers))
            packages[name] = InstalledPackage(version, declared, requires, distribution.folder if distribution else "")

            origin = environment.origins.get(name)
            if origin and origin.kind in ("git", "editable"):
                continue  # its folder and its local tag say nothing about who owns it
            if interpreter and packages[name].folder not in folders:
                pinned[name] = "it is inherited from outside the environment"
            elif version and version.local and not _PUBLIC_LOCAL_TAG.match(version.local):
                pinned[name] = "it is a vendor's or a site's build"
        for given in keep:
            name = canonicalize_name(given)
            if not is_canonical_name(name) or environment.lacks(name):
                raise unknown_name("package for --keep", given, sorted(packages))
            pinned[name] = "--keep names it"
        return cls(environment, packages, pinned, markers)

    def version(self, name: str) -> Version | None:
        return self.packages[name].version if name in self.packages else None

    def met_requirements(self, name: str) -> Iterator[Requirement]:
        """Yields the package's requirements that are met today. A plan must keep these, and need not meet the rest."""
        for requirement in self.packages[name].requires:
            version = self.version(requirement.name)
            if version and requirement.specifier.contains(version, prereleases=True):
                yield requirement

    def describe_held(self, name: str) -> str:
        """Returns a clause which says that the package must not change, with the reason if it is pinned."""
        version = self.environment.packages.get(name)
        clause = f"{name} {version} must not change" if version else f"{name} must not change"
        return f"{clause}, because {self.pinned[name]}" if name in self.pinned else clause


def is_tied_to_torch(name: str) -> bool:
    """Whether the package is torch, part of torch's build, or compiled against it."""
    return bool(_TIED_TO_TORCH.fullmatch(name))


def is_canonical_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", text))


def marker_applies(requirement: Requirement, markers: dict[str, str]) -> bool:
    """Whether the requirement holds in an environment with these markers and no extras."""
    with suppress(ValueError, UndefinedEnvironmentName):
        return not requirement.marker or requirement.marker.evaluate({**markers, "extra": ""})
    return False


def _parse_requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        with suppress(ValueError):  # old packages declare what no longer parses
            requirement = Requirement(line)
            requirement.name = canonicalize_name(requirement.name)
            requirement.url = None
            yield requirement


def _recorded_requirements(name: str, version: str) -> list[str]:
    """Returns the requirements of every recorded release that this version may be."""
    known = history(name.replace("-", "_"))
    positions = known.positions(version) if known else range(0)
    if not known or not positions:
        return []
    return [line for line, runs in known.index.requires.items() if all(covers(runs, at) for at in positions)]


def _markers_for_paste(environment: Environment) -> dict[str, str]:
    """Returns a paste's environment markers. The defaults are Linux and the Python that runs envdoctor."""
    platform, system = _PLATFORM_MARKERS[environment.platform or "linux"]
    markers = {"sys_platform": platform, "platform_system": system}
    if python := re.match(r"(3\.\d{1,2})(\.\d{1,3})?", environment.python or ""):
        markers |= {"python_version": python[1], "python_full_version": python[0]}
    return markers
