"""Fixes for compiled packages that cannot load."""

import re
import shlex

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from envdoctor.installed.binaries.cxx_abi import uses_new_abi, uses_old_abi
from envdoctor.installed.binaries.versions import TORCH_IN_VERSION
from envdoctor.installed.messages import with_version
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.installs import SearchLocation
from envdoctor.model.versions import bound_at, numbers, parse_version, release_of
from envdoctor.torch_builds.choice import TORCH_INDEX, torch_cuda_major
from envdoctor.torch_builds.extensions import FLASH_ATTENTION_FOR_TORCH, FOR_NUMPY_2, pairing_of, release_for

_FROM_TORCH_INDEX = ("torch", "torchvision", "torchaudio", "xformers")
_WITH_CPU_BUILDS = ("torchvision", "torchaudio", "torchcodec", "torchao")
_NOT_ON_PYPI = ("apex", "flash-attn-3")


def as_requirements(package: str) -> tuple[str, ...]:
    """Returns the package's canonical name, or nothing if a report or a log gave a name that pip would refuse."""
    valid = re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", canonicalize_name(package))
    return (valid[0],) if valid else ()


def _bounded(package: str, operator: str, version: str | None) -> tuple[str, ...]:
    """Returns `as_requirements(package)`, with a bound if the version is a valid one."""
    parsed = parse_version(version)
    return tuple(f"{name}{operator}{parsed}" if parsed else name for name in as_requirements(package))


def _is_from_conda(package: str, environment: Environment) -> bool:
    return package in environment.origins and environment.origins[package].kind == "conda"


def reinstall(package: str, environment: Environment) -> Fix:
    """Returns the fix that installs the same release again, from where it came."""
    version, origin = environment.packages.get(package, ""), environment.origins.get(package)
    if _is_from_conda(package, environment):
        name = "pytorch" if package == "torch" else package
        spec = "".join(_bounded(name, "=", release_of(version)))
        return Fix(f"Reinstall {package}: conda install --force-reinstall --freeze-installed {spec}")
    if origin:
        return Fix(f"Reinstall {package} from {origin.url or 'its source'}")
    install = tuple(name + bound_at("==", version) for name in as_requirements(package))
    return Fix(f"Reinstall {with_version(package, environment)}", install=install, reinstall=True)


def torch_mismatch_fixes(package: str, environment: Environment, symbol: str) -> tuple[Fix, ...]:
    """Returns the fixes for a package that is built for another torch: change the package, change torch, or remove it.

    `package` is empty if it is unknown. `symbol` is one that it needs and torch lacks, if any is known.
    """
    change_torch = _change_torch(package, environment, symbol)
    if not package:
        rebuild = Fix("Reinstall or rebuild the compiled package that the traceback ends in, against your torch")
        return rebuild, *change_torch
    remove = Fix(f"Remove {package}, if the job does not need it", remove=as_requirements(package))
    if environment.backend == "cpu" and package not in _WITH_CPU_BUILDS:
        return remove, Fix(f"Install a CUDA build of torch, then the {package} that is built for it")

    torch_version = environment.packages.get("torch", "")
    torch = f"torch {torch_version}" if torch_version else "your torch"
    if _is_from_conda("torch", environment):
        change_package = Fix(f"Install {package} with conda, from the channel that torch came from")
    elif release := release_for(package, torch_version):
        summary = f"Install {package} {release}, which is built for {torch}"
        if package == "torchcodec":  # its pairings name a series, and not a release
            change_package = Fix(summary, install=(f"{package}=={release}.*",))
        else:
            change_package = Fix(summary, install=_bounded(package, "==", release), reinstall=True)
    elif package in _FROM_TORCH_INDEX:
        # With torch pinned, the installer picks the release that requires that torch.
        upgrade = Fix(f"Install the {package} that is built for {torch}", install=(package,), upgrade=True)
        reinstall_both = Fix(f"If that changes nothing, reinstall torch and {package} from the same index")
        return *change_torch, upgrade, reinstall_both, remove
    elif package == "vllm":
        change_package = _torch_for_vllm(environment)
    elif package in ("torchao", "torchcodec"):
        change_package = Fix(f"Install the release of {package} that is built for {torch}")
    else:
        change_package = _build_from_source(package, torch, environment)

    if package == "flash-attn":
        remove = Fix("Remove flash-attn and use torch's own attention", remove=(package,), set={"attention": "sdpa"})
        # A wheel takes a minute to install, and a build an hour.
        return _flash_attention_wheel(environment, symbol), *change_torch, change_package, remove
    return change_package, *change_torch, remove


def _torch_for_vllm(environment: Environment) -> Fix:
    for unmet in environment.unmet_requirements:
        if (unmet.package, unmet.needs) == ("vllm", "torch") and re.fullmatch(r"==\d+(\.\d+)*", unmet.specifier):
            return Fix("Install the torch that vllm pins", install=(f"torch{unmet.specifier}",))
    summary = "Reinstall vllm with the torch that it pins. That may replace torch, so use a new environment"
    return Fix(summary, install=("vllm",), reinstall=True, manual=True)


def _build_from_source(package: str, torch: str, environment: Environment) -> Fix:
    """Returns the fix that compiles the package again.

    It has a command only for a known release from an index. Any other package's name may be a stranger's on PyPI.
    """
    pin = bound_at("==", environment.packages.get(package))
    if package in _NOT_ON_PYPI or package in environment.origins or not (pin and as_requirements(package)):
        return Fix(f"Build {package} again from its source, against {torch}")
    (name,) = as_requirements(package)
    options = f"--force-reinstall --no-deps --no-build-isolation --no-cache-dir --no-binary {name}"
    command = f"python -m pip install {options} {shlex.quote(name + pin)}"
    if package == "flash-attn":
        command = f"FLASH_ATTENTION_FORCE_BUILD=TRUE {command}"
    return Fix(f"Build {package} against {torch}: {command}")


def _change_torch(package: str, environment: Environment, symbol: str) -> tuple[Fix, ...]:
    """Returns the fix that installs the torch which the package is built for, if that can be told."""
    torch, version = environment.packages.get("torch", ""), environment.packages.get(package, "")
    series = numbers(torch)[:2]
    summary = f"Install the torch that {with_version(package, environment) or 'the package'} is built for"
    if (pairing := pairing_of(package, version)) and not (torch and pairing.suits(torch)):
        if pairing.or_newer:
            return (Fix(summary, install=(f"torch>={pairing.torch}",)),)
        names_a_series = pairing.torch.count(".") == 1
        return (Fix(summary, install=(f"torch=={pairing.torch}.*" if names_a_series else f"torch=={pairing.torch}",)),)
    if (tagged := TORCH_IN_VERSION.search(version)) and numbers(tagged[1]) != series:
        return (Fix(summary, install=(f"torch=={tagged[1]}.*",)),)

    torch_has_new_abi = series >= (2, 7) or (series == (2, 6) and torch.partition("+")[2] == "cu126")
    if uses_old_abi(symbol) and (torch_has_new_abi or not series):
        summary = "Install a torch with the old C++ ABI: 2.6 for CUDA 12.4 (cu124), or older"
        return (Fix(summary, install=("torch<2.7",), index_url=f"{TORCH_INDEX}cu124"),)
    if uses_new_abi(symbol) and series > (0,) and not torch_has_new_abi:
        return (Fix("Install a torch with the new C++ ABI", install=("torch>=2.7",)),)

    if package == "flash-attn" and version:
        with_wheels = [
            torch_series
            for torch_series, first_release in FLASH_ATTENTION_FOR_TORCH.items()
            if numbers(first_release) <= numbers(version)
        ]
        if with_wheels and series > numbers(with_wheels[-1]):
            summary = f"Go back to torch {with_wheels[-1]}, for which flash-attn {version} has wheels"
            return (Fix(summary, install=(f"torch=={with_wheels[-1]}.*",)),)
    return ()


def _flash_attention_wheel(environment: Environment, symbol: str) -> Fix:
    """Returns the fix that installs a published wheel of flash-attn for this torch."""
    version, torch = (numbers(environment.packages.get(name, ""))[:3] for name in ("flash-attn", "torch"))
    # https://github.com/Dao-AILab/flash-attention/issues/1717
    if uses_new_abi(symbol) and torch < (2, 7) and (version >= (2, 8) or not version):
        summary = "Install flash-attn 2.7.4.post1 with --no-build-isolation: the wheels of 2.8 fail on torch before 2.7"
        return Fix(summary, install=("flash-attn==2.7.4.post1",), reinstall=True)
    first = FLASH_ATTENTION_FOR_TORCH.get(".".join(map(str, torch[:2])))
    if first and (0,) < version < numbers(first)[:3]:
        summary = f"Install flash-attn {first} with --no-build-isolation: it is the first with wheels for this torch"
        return Fix(summary, install=(f"flash-attn>={first}",))
    # Its installer fetches the wheel for the torch that it finds, unless pip reuses the one that it cached.
    return Fix("Reinstall flash-attn with --no-build-isolation --no-cache-dir", install=("flash-attn",), reinstall=True)


def numpy_fixes(package: str, environment: Environment) -> tuple[Fix, ...]:
    """Returns the fixes for a package that is built for NumPy 1. `package` is empty if it is unknown."""
    if not package:
        upgrade = Fix("Upgrade the package that the traceback ends in to a release built for NumPy 2")
        return Fix("Go back to NumPy 1", install=("numpy<2",)), upgrade
    downgrade = Fix(f"Go back to NumPy 1, which {package} is built for", install=("numpy<2",))
    floor = FOR_NUMPY_2.get(package)
    if floor and numbers(environment.packages.get(package, "")) >= numbers(floor):
        return reinstall(package, environment), downgrade  # its wheels suit NumPy 2, so this copy was compiled here
    upgrade = Fix(
        f"Upgrade {package} to a release built for NumPy 2", install=_bounded(package, ">=", floor), upgrade=not floor
    )
    # Another torch is the larger change, and NumPy 1 has no wheels from Python 3.13 on.
    if (package == "torch" or not floor) and numbers(environment.python or "") < (3, 13):
        return downgrade, upgrade
    return upgrade, downgrade


def search_path_fix(library: str, folder: str | None, location: SearchLocation | None) -> Fix:
    """Returns the fix that keeps the dynamic linker from finding the wrong copy of a library first."""
    if location == "conda":
        return Fix(f"Remove conda's {library} from {folder}, or install torch with conda too")
    if location == "system":
        return Fix(f"Put the wheel's folder for {library}, under site-packages/nvidia, on LD_LIBRARY_PATH")
    if location == "LD_PRELOAD":
        return Fix(f"Take the other {library} out of LD_PRELOAD: it comes from {folder}", env={"LD_PRELOAD": None})
    return Fix(f"Take {folder or f'any other {library}'} off LD_LIBRARY_PATH", env={"LD_LIBRARY_PATH": None})


def cuda_wheel_fix(wheel: str, environment: Environment, *, lacks_symbol: bool = False) -> Fix:
    """Returns the fix that installs the release of one of NVIDIA's wheels that torch requires."""
    pattern = re.compile(rf"nvidia-{wheel}(-cu\d+)?")
    for unmet in environment.unmet_requirements:
        if pattern.fullmatch(unmet.needs) and re.fullmatch(r"(==\d+(\.\d+)*(\.\*)?)?", unmet.specifier):
            return Fix(f"Install the {unmet.needs} that torch asks for", install=(unmet.needs + unmet.specifier,))
    # From CUDA 13 on, most of the wheels have no CUDA release in their name.
    torch_cuda = (torch_cuda_major(environment),)
    for_torch = [
        name for name in environment.packages if pattern.fullmatch(name) and (numbers(name) or (13,)) == torch_cuda
    ]
    # Only live metadata shows that this is the release that torch requires. Another would lack the symbol again.
    if len(for_torch) == 1 and (environment.interpreter or not lacks_symbol):
        return reinstall(for_torch[0], environment)
    summary = f"Reinstall torch with its dependencies, which include nvidia-{wheel}"
    if "torch" in environment.origins:
        return Fix(f"{summary}. Take it from the same source as before")
    return Fix(summary, install=("torch" + bound_at("==", environment.packages.get("torch")),), reinstall=True)


def clashing_wheel_fixes(wheels: list[str], environment: Environment, *, remove_others: bool) -> tuple[Fix, ...]:
    """Returns the fixes that leave the files of only one of these wheels in place.

    Removing a wheel deletes the shared files until the other is reinstalled, so `remove_others` is for a broken torch.
    """

    def keep(wheel: str, opening: str) -> Fix:
        fix = reinstall(wheel, environment)
        if not (remove_others and fix.install):
            return replace(fix, summary=f"{opening} {wheel}, so that its files are the ones in place")
        others = tuple(name for other in wheels if other != wheel for name in as_requirements(other))
        return replace(fix, summary=f"{opening} {wheel} after removing {' and '.join(others)}", remove=others)

    if for_torch := next((wheel for wheel in wheels if numbers(wheel) == (torch_cuda_major(environment),)), None):
        return (keep(for_torch, "Reinstall"),)
    newest_first = sorted(wheels, key=numbers, reverse=True)  # the older is usually left from an earlier torch
    return tuple(keep(wheel, f"If torch is built for CUDA {numbers(wheel)[0]}, reinstall") for wheel in newest_first)
