"""The ways to make a compiled package fit."""

import re

from packaging.utils import canonicalize_name

from envdoctor.knowledge.extensions import FOR_NUMPY_2, pairing_of, release_for
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.installs import Place
from envdoctor.model.versions import numbers, parse_version

_TORCH_INDEX = "https://download.pytorch.org/whl"
_FROM_TORCH_INDEX = ("torch", "torchvision", "torchaudio", "xformers")
_NOT_ON_PYPI = ("apex", "flash-attn-3")


def named(package: str, environment: Environment) -> str:
    return f"{package} {environment.packages.get(package, '')}".strip()


def names(package: str) -> tuple[str, ...]:
    """The package as a requirement, if a report or a log has given it a name that can be one."""
    valid = re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", canonicalize_name(package))
    return (valid[0],) if valid else ()


def _pinned(package: str, operator: str, version: str | None) -> tuple[str, ...]:
    parsed = parse_version(version)
    return tuple(f"{name}{operator}{parsed}" if parsed else name for name in names(package))


def _torch_tag(environment: Environment) -> str | None:
    tag = environment.packages.get("torch", "").partition("+")[2]
    return tag if re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", tag) else None


def _is_conda(package: str, environment: Environment) -> bool:
    return package in environment.origins and environment.origins[package].kind == "conda"


def reinstall(package: str, environment: Environment) -> Fix:
    """The same release again."""
    version, origin = environment.packages.get(package, ""), environment.origins.get(package)
    if _is_conda(package, environment):
        name = "pytorch" if package == "torch" else package
        return Fix(f"Reinstall {package}: conda install --force-reinstall {name}")
    if origin:
        return Fix(f"Reinstall {package} from where it came: {origin.url}")
    release, _, tag = version.partition("+")
    index = f"{_TORCH_INDEX}/{tag}" if package in _FROM_TORCH_INDEX and tag == _torch_tag(environment) else None
    install = _pinned(package, "==", version if index else release)
    return Fix(f"Reinstall {named(package, environment)}", install=install, reinstall=True, index_url=index)


def matching_build(package: str, environment: Environment) -> tuple[Fix, ...]:
    """For a package that is built for another torch."""
    torch, tag = environment.packages.get("torch", ""), _torch_tag(environment)
    release = None if _is_conda("torch", environment) else release_for(package, torch)
    target = named("torch", environment) if torch else "your torch"
    remove = Fix(f"Remove {package}, if the job does not need it", remove=names(package))
    if environment.backend == "cpu" and package not in ("torchvision", "torchaudio", "torchao"):
        return remove, Fix(f"Install a CUDA build of torch, then the {package} made for it")
    if _is_conda("torch", environment):
        first = Fix(f"Install {package} with conda, from the channel that torch came from")
    elif release:
        local = f"+{tag}" if tag and package != "xformers" else ""
        first = Fix(
            f"Install {package} {release}{local}, which is built for {target}",
            install=_pinned(package, "==", release + local),
            reinstall=True,
            index_url=f"{_TORCH_INDEX}/{tag}" if tag else None,
        )
    elif package in _FROM_TORCH_INDEX:
        first = Fix(f"Install {package} and torch together, from one index", install=(package, "torch"))
    elif package in ("vllm", "torchao"):
        first = Fix(f"Install the release of {package} that is made for {target}")
    elif package in _NOT_ON_PYPI:
        first = Fix(f"Build {package} again from its source, against {target}")
    else:
        forced = "FLASH_ATTENTION_FORCE_BUILD=TRUE " * (package == "flash-attn")
        command = f"{forced}pip install --force-reinstall --no-deps --no-build-isolation --no-cache-dir --no-binary"
        first = Fix(f"Build {package} against {target}: {command} :all: {' '.join(names(package))}")
    fixes = [first, remove]
    if package == "flash-attn":
        fixes[1] = Fix("Remove flash-attn and use torch's own attention", remove=(package,), set={"attention": "sdpa"})
    pairing = pairing_of(package, environment.packages.get(package, ""))
    if pairing and torch and not pairing.suits(torch):
        wanted = f"torch{'>=' if pairing.or_newer else '=='}{pairing.torch}"
        fixes.append(Fix(f"Install the torch that {named(package, environment)} is built for", install=(wanted,)))
    return tuple(fixes)


def numpy_cures(package: str | None, environment: Environment) -> tuple[Fix, ...]:
    older = Fix(f"Go back to NumPy 1{f', which {package} is built for' if package else ''}", install=("numpy<2",))
    if package is None:
        return older, Fix("Upgrade the package that the traceback ends in to a release built for NumPy 2")
    floor = FOR_NUMPY_2.get(package)
    if floor and numbers(environment.packages.get(package, "")) >= numbers(floor):
        return reinstall(package, environment), older  # it was compiled here
    newer = Fix(f"Upgrade {package} to a release built for NumPy 2", install=_pinned(package, ">=", floor))
    # Another torch is the larger change, and NumPy 1 has no wheels from Python 3.13 on.
    older_first = (package == "torch" or not floor) and numbers(environment.python or "") < (3, 13)
    return (older, newer) if older_first else (newer, older)


def unshadow(library: str, folder: str | None, place: Place | None) -> Fix:
    if place == "conda":
        return Fix(f"Remove conda's {library} from {folder}, or use conda's torch with it")
    if place == "system":
        return Fix(f"Put the wheel's folder for {library}, under site-packages/nvidia, on LD_LIBRARY_PATH")
    variable = place or "LD_LIBRARY_PATH"
    return Fix(f"Take {folder or f'any other {library}'} off {variable}, or unset it", env={variable: None})


def cuda_wheel(wheel: str, environment: Environment) -> Fix:
    """The release of one of NVIDIA's wheels that torch asks for."""
    pattern = re.compile(rf"nvidia-{wheel}(-cu\d+)?")
    for unmet in environment.unmet_requirements:
        if pattern.fullmatch(unmet.needs) and re.fullmatch(r"(==\d+(\.\d+)*(\.\*)?)?", unmet.specifier):
            return Fix(f"Install the {unmet.needs} that torch asks for", install=(unmet.needs + unmet.specifier,))
    major = numbers(environment.torch_build.version or "")[:1] if environment.torch_build else ()
    installed = [name for name in environment.packages if pattern.fullmatch(name)]
    ours = [name for name in installed if not major or numbers(name) in ((), major)]
    if len(ours) == 1:
        return reinstall(ours[0], environment)
    return Fix(
        f"Reinstall torch with its dependencies, which include nvidia-{wheel}: pip install --force-reinstall torch"
    )
