"""What is installed, as a resolver needs to know it, and how free each package is to move."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from packaging.markers import UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.apidrift.record.releases import covers, history
from envdoctor.installed.interpreter.find import Interpreter, own_folders
from envdoctor.installed.packages import installed_packages
from envdoctor.model.environment import Environment
from envdoctor.model.errors import unknown_name
from envdoctor.model.versions import parse_version

_WITH_TORCH = re.compile(
    r"torch(vision|audio|codec)?|(pytorch-)?triton(-rocm|-xpu)?|xformers|flash-attn(-3)?|vllm|apex|mamba-ssm"
    r"|causal-conv1d|transformer-engine.*|nvidia-(?!ml-py).*|cuda-(bindings|toolkit)"
)
_PUBLIC_BUILD = re.compile(r"cpu|xpu|cu\d|rocm|pt\d|torch\d")
_SYSTEMS = {"linux": ("linux", "Linux"), "windows": ("win32", "Windows"), "macos": ("darwin", "Darwin")}


class Holding(NamedTuple):
    version: Version | None  # None where it cannot be compared
    declared: tuple[Requirement, ...]
    needs: tuple[Requirement, ...]  # those of them that apply here
    folder: str = ""


class Holdings(NamedTuple):
    environment: Environment
    packages: dict[str, Holding]
    kept: dict[str, str]  # what never moves, and why
    markers: dict[str, str]

    def version(self, name: str) -> Version | None:
        return self.packages[name].version if name in self.packages else None

    def met_needs(self, name: str) -> Iterator[Requirement]:
        """What a package requires and has today. A plan must not take that away, and need not mend the rest."""
        for need in self.packages[name].needs:
            if (version := self.version(need.name)) and need.specifier.contains(version, prereleases=True):
                yield need


def goes_with_torch(name: str) -> bool:
    return bool(_WITH_TORCH.fullmatch(name))


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", text))


def take_stock(environment: Environment, interpreter: Interpreter | None, keep: Collection[str]) -> Holdings:
    markers = interpreter.markers if interpreter else _markers(environment)
    installed = installed_packages(interpreter) if interpreter else {}
    own = own_folders(interpreter) if interpreter else []
    packages, kept = {}, {}
    for name, text in environment.packages.items():
        if not is_name(name):
            continue
        record, version = installed.get(name), parse_version(text)
        declared = tuple(_parsed(record.requires if record else _on_record(name, text)))
        needs = tuple(each for each in declared if applies(each, markers))
        packages[name] = Holding(version, declared, needs, record.folder if record else "")
        origin = environment.origins.get(name)
        from_source = origin is not None and origin.kind in ("git", "editable")
        if interpreter and not from_source and packages[name].folder not in own:
            kept[name] = "it is inherited from outside the environment"
        elif version and version.local and not from_source and not _PUBLIC_BUILD.match(version.local):
            kept[name] = "it is a vendor's or a site's build"
    for given in keep:
        if not is_name(name := canonicalize_name(given)) or environment.lacks(name):
            raise unknown_name("package for --keep", given, sorted(packages))
        kept[name] = "--keep names it"
    return Holdings(environment, packages, kept, markers)


def applies(requirement: Requirement, markers: dict[str, str]) -> bool:
    with suppress(ValueError, UndefinedEnvironmentName):
        return not requirement.marker or requirement.marker.evaluate({**markers, "extra": ""})
    return False


def _parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        with suppress(ValueError):  # old packages declare what no longer parses
            requirement = Requirement(line)
            requirement.name, requirement.url = canonicalize_name(requirement.name), None
            yield requirement


def _on_record(name: str, version: str) -> list[str]:
    known = history(name.replace("-", "_"))
    positions = known.positions(version) if known else range(0)
    if not known or not positions:
        return []
    return [line for line, runs in known.index.requires.items() if all(covers(runs, at) for at in positions)]


def _markers(environment: Environment) -> dict[str, str]:
    """For a paste. What it does not say is taken to be Linux, and the Python that runs envdoctor."""
    platform, system = _SYSTEMS[environment.platform or "linux"]
    markers = {"sys_platform": platform, "platform_system": system}
    if python := re.match(r"(3\.\d{1,2})(\.\d{1,3})?", environment.python or ""):
        markers |= {"python_version": python[1], "python_full_version": python[0]}
    return markers
