"""The ways to make a compiled package fit."""

import re
import shlex

from packaging.utils import canonicalize_name

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.installs import Place
from envdoctor.model.versions import bound_at, numbers, parse_version, release_of
from envdoctor.torch_builds.choice import TORCH_INDEX, cuda_generation
from envdoctor.torch_builds.extensions import FLASH_ATTENTION_FOR_TORCH, FOR_NUMPY_2, pairing_of, release_for

_FROM_TORCH_INDEX = ("torch", "torchvision", "torchaudio", "xformers")
_NOT_ON_PYPI = ("apex", "flash-attn-3")
_NEW_ABI_26 = ((2, 6), "cu126")  # the one build before 2.7 with the new std::string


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
        spec = "".join(_pinned(name, "=", release_of(version)))
        return Fix(f"Reinstall {package}: conda install --force-reinstall --freeze-installed {spec}")
    if origin:
        return Fix(f"Reinstall {package} from where it came: {origin.url}")
    install = tuple(name + bound_at("==", version) for name in names(package))
    return Fix(f"Reinstall {named(package, environment)}", install=install, reinstall=True)


def matching_build(package: str, environment: Environment, symbol: str = "") -> tuple[Fix, ...]:
    """For a package that is built for another torch: move the package, move torch, or do without."""
    if not package:
        rebuild = Fix("Reinstall or rebuild the compiled package that the traceback ends in, against your torch")
        return rebuild, *_matching_torch(package, environment, symbol)
    torch = environment.packages.get("torch", "")
    release = None if _is_conda("torch", environment) else release_for(package, torch)
    target = named("torch", environment) if torch else "your torch"
    remove = Fix(f"Remove {package}, if the job does not need it", remove=names(package))
    if environment.backend == "cpu" and package not in ("torchvision", "torchaudio", "torchcodec", "torchao"):
        return remove, Fix(f"Install a CUDA build of torch, then the {package} made for it")
    if _is_conda("torch", environment):
        first = Fix(f"Install {package} with conda, from the channel that torch came from")
    elif release and package == "torchcodec":
        first = Fix(f"Install torchcodec {release}, which is built for {target}", install=(f"{package}=={release}.*",))
    elif release:
        summary = f"Install {package} {release}, which is built for {target}"
        first = Fix(summary, install=_pinned(package, "==", release), reinstall=True)
    elif package in _FROM_TORCH_INDEX:
        # Beside a torch that is held, the installer takes the release that requires that torch.
        first = Fix(f"Install the {package} that is built for {target}", install=(package,), upgrade=True)
        both = Fix(f"If that changes nothing, their builds differ: reinstall torch and {package} from one index")
        return *_matching_torch(package, environment, symbol), first, both, remove
    elif package == "vllm":
        first = _torch_for_vllm(environment)
    elif package in ("torchao", "torchcodec"):
        first = Fix(f"Install the release of {package} that is made for {target}")
    else:
        first = _built_from_source(package, target, environment)
    if package != "flash-attn":
        return first, *_matching_torch(package, environment, symbol), remove
    remove = Fix("Remove flash-attn and use torch's own attention", remove=(package,), set={"attention": "sdpa"})
    # Its installer fetches the wheel for the torch that it finds, unless pip reuses the one that it cached.
    again = Fix("Reinstall flash-attn with --no-build-isolation --no-cache-dir", install=(package,), reinstall=True)
    wheel, other_torch = _flash_attention_wheel(environment, symbol), _matching_torch(package, environment, symbol)
    # A wheel takes a minute to install, and a build an hour.
    return *(wheel or (again,)), *other_torch, first, remove


def _torch_for_vllm(environment: Environment) -> Fix:
    for unmet in environment.unmet_requirements:
        if (unmet.package, unmet.needs) == ("vllm", "torch") and re.fullmatch(r"==\d+(\.\d+)*", unmet.specifier):
            return Fix("Install the torch that vllm pins", install=(f"torch{unmet.specifier}",))
    summary = "Reinstall vllm with the torch that it pins. That may replace torch, so use a new environment"
    return Fix(summary, install=("vllm",), reinstall=True, manual=True)


def _built_from_source(package: str, target: str, environment: Environment) -> Fix:
    """With a command only for a known release from an index: another's name on PyPI may be a stranger's."""
    pin = bound_at("==", environment.packages.get(package))
    if package in _NOT_ON_PYPI or package in environment.origins or not (pin and names(package)):
        return Fix(f"Build {package} again from its source, against {target}")
    forced = "FLASH_ATTENTION_FORCE_BUILD=TRUE " if package == "flash-attn" else ""
    options = f"--force-reinstall --no-deps --no-build-isolation --no-cache-dir --no-binary {names(package)[0]}"
    command = f"{forced}python -m pip install {options} {shlex.quote(names(package)[0] + pin)}"
    return Fix(f"Build {package} against {target}: {command}")


def has_old_strings(symbol: str) -> bool:
    """Is it a C++ name with the std::string that torch's wheels had up to 2.6?"""
    return "__cxx11" not in symbol and bool(re.search("RK?Ss|ESs", symbol))


def _matching_torch(package: str, environment: Environment, symbol: str) -> tuple[Fix, ...]:
    torch, version = environment.packages.get("torch", ""), environment.packages.get(package, "")
    series = numbers(torch)[:2]
    summary = f"Install the torch that {named(package, environment) or 'it'} is built for"
    if (pairing := pairing_of(package, version)) and not (torch and pairing.suits(torch)):
        wanted = f"torch=={pairing.torch}" + ".*" * (pairing.torch.count(".") == 1)
        return (Fix(summary, install=(f"torch>={pairing.torch}" if pairing.or_newer else wanted,)),)
    if (tagged := re.search(r"\+.*torch(\d+\.\d+)", version)) and numbers(tagged[1]) != series:
        return (Fix(summary, install=(f"torch=={tagged[1]}.*",)),)
    if has_old_strings(symbol) and (not series or series >= (2, 7) or (series, _torch_tag(environment)) == _NEW_ABI_26):
        summary = "Install a torch with the old C++ ABI: 2.6 for CUDA 12.4 (cu124), or older"
        return (Fix(summary, install=("torch<2.7",), index_url=f"{TORCH_INDEX}cu124"),)
    if "__cxx11" in symbol and (0,) < series < (2, 7) and (series, _torch_tag(environment)) != _NEW_ABI_26:
        return (Fix("Install a torch with the new C++ ABI", install=("torch>=2.7",)),)
    if package == "flash-attn" and version:
        served = [each for each, first in FLASH_ATTENTION_FOR_TORCH.items() if numbers(first) <= numbers(version)]
        if served and series > numbers(served[-1]):
            return (
                Fix(f"Go back to torch {served[-1]}, which it has wheels for", install=(f"torch=={served[-1]}.*",)),
            )
    return ()


def _flash_attention_wheel(environment: Environment, symbol: str) -> tuple[Fix, ...]:
    """Another release, whose published wheel fits this torch."""
    version, series = (numbers(environment.packages.get(name, ""))[:3] for name in ("flash-attn", "torch"))
    how = "with --no-build-isolation"
    # https://github.com/Dao-AILab/flash-attention/issues/1717
    if "__cxx11" in symbol and series < (2, 7) and (version >= (2, 8) or not version):
        summary = f"Install flash-attn 2.7.4.post1 {how}: the wheels of 2.8 fail on torch before 2.7"
        return (Fix(summary, install=("flash-attn==2.7.4.post1",), reinstall=True),)
    first = FLASH_ATTENTION_FOR_TORCH.get(".".join(map(str, series[:2])))
    if first and (0,) < version < numbers(first)[:3]:
        summary = f"Install flash-attn {first} {how}: it is the first with wheels for this torch"
        return (Fix(summary, install=(f"flash-attn>={first}",)),)
    return ()


def numpy_cures(package: str, environment: Environment) -> tuple[Fix, ...]:
    older = Fix(f"Go back to NumPy 1{f', which {package} is built for' if package else ''}", install=("numpy<2",))
    if not package:
        return older, Fix("Upgrade the package that the traceback ends in to a release built for NumPy 2")
    floor = FOR_NUMPY_2.get(package)
    if floor and numbers(environment.packages.get(package, "")) >= numbers(floor):
        return reinstall(package, environment), older  # it was compiled here
    newer = Fix(
        f"Upgrade {package} to a release built for NumPy 2", install=_pinned(package, ">=", floor), upgrade=not floor
    )
    # Another torch is the larger change, and NumPy 1 has no wheels from Python 3.13 on.
    older_first = (package == "torch" or not floor) and numbers(environment.python or "") < (3, 13)
    return (older, newer) if older_first else (newer, older)


def unshadow(library: str, folder: str | None, place: Place | None) -> Fix:
    if place == "conda":
        return Fix(f"Remove conda's {library} from {folder}, or use conda's torch with it")
    if place == "system":
        return Fix(f"Put the wheel's folder for {library}, under site-packages/nvidia, on LD_LIBRARY_PATH")
    variable = place or "LD_LIBRARY_PATH"
    return Fix(f"Take {folder or f'any other {library}'} off {variable}", env={variable: None})


def cuda_wheel(wheel: str, environment: Environment, *, lacks_symbol: bool = False) -> Fix:
    """The release of one of NVIDIA's wheels that torch asks for."""
    pattern = re.compile(rf"nvidia-{wheel}(-cu\d+)?")
    for unmet in environment.unmet_requirements:
        if pattern.fullmatch(unmet.needs) and re.fullmatch(r"(==\d+(\.\d+)*(\.\*)?)?", unmet.specifier):
            return Fix(f"Install the {unmet.needs} that torch asks for", install=(unmet.needs + unmet.specifier,))
    major = (cuda_generation(environment),)
    # From CUDA 13 on, most of the wheels have no generation in their name.
    ours = [name for name in environment.packages if pattern.fullmatch(name) and (numbers(name) or (13,)) == major]
    # Only installed metadata shows that it is the release torch asks for. Another would lack the function again.
    if len(ours) == 1 and (environment.interpreter or not lacks_symbol):
        return reinstall(ours[0], environment)
    summary = f"Reinstall torch with its dependencies, which include nvidia-{wheel}"
    if _is_conda("torch", environment) or "torch" in environment.origins:
        return Fix(f"{summary}, from where it came")
    return Fix(summary, install=("torch" + bound_at("==", environment.packages.get("torch")),), reinstall=True)
