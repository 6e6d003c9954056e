"""Explains the errors of the dynamic linker and of compiled packages, with or without known versions."""

import re
from collections.abc import Iterator

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from envdoctor.installed.binaries.findings import fault_finding
from envdoctor.installed.binaries.fixes import has_old_strings
from envdoctor.installed.binaries.versions import two_generations, version_faults
from envdoctor.installed.integrity.findings import damage_finding
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.installs import TORCH_DEVICE_LIBRARY, TORCH_SYMBOL, BinaryFault, Damage, cuda_wheel_of
from envdoctor.model.versions import numbers
from envdoctor.torch_builds.extensions import release_for

_LONGEST_MESSAGE = 4000
_UNDEFINED = re.compile(
    r"(?:(?<!\S)(?P<file>\S+): )?(?:undefined symbol:? [`'\"]?|symbol (?=\S+ version )|Symbol not found: _)"
    r"(?P<symbol>\w+)"
)
_NOT_FOUND = re.compile(
    r"(?<![\w.+-])(lib[\w.+-]+?)(?:: cannot open shared object file|\.\*\[0-9\] not found in the system path)"
)
_OLD_SYSTEM = re.compile(
    r"(?<!\S)(?P<library>\S+): version [`'‘](?P<version>(?:GLIBC|GLIBCXX|CXXABI)_[\d.]+)['’] not found"  # noqa: RUF001
    r"(?: \(required by (?P<file>[^)]+)\))?"
)
_NO_OPERATORS = re.compile(
    r"operator torchvision::\w+ does not exist|Couldn't load custom C\+\+ ops"
    r"|partially initialized module 'torchvision' [^\n]{0,300}?has no attribute 'extension'"
)
_OTHER_CUDA = re.compile(r"PyTorch and (torchvision|TorchAudio) were compiled with different CUDA")
_NOT_LOADED = re.compile(r"Could not load this library: (\S+)")
_NOT_LOADED_ON_WINDOWS = re.compile(r"DLL load failed while importing (\w+): The specified procedure|WinError 127\]")
_NUMPY_1 = re.compile(
    r"compiled using NumPy 1\.x cannot be run in|numpy\.core\.multiarray failed to import|_ARRAY_API not found"
    r"|numpy\.dtype size changed, may indicate binary incompatibility\. Expected 96 from C header, got 88"
    r"|numpy\.dtype size changed, may indicate binary incompatibility\.?$|compiled against ABI version 0x1000009"
)
# A torch that could not load NumPy goes on without it, and then takes an array for any other object.
_TORCH_WITHOUT_NUMPY = re.compile(
    r"^Numpy is not available|Failed to initialize NumPy: (?!No module)"
    r"|Could not infer dtype of numpy\.(?:float|int|bool)"
)
# Modules, and libraries at the top of site-packages, that are not named after their distribution.
_DISTRIBUTIONS = {
    "flash_attn_3": "flash-attn-3", "flash_attn": "flash-attn", "fused_layer_norm_cuda": "apex", "amp_C": "apex",
    "sklearn": "scikit-learn", "torio": "torchaudio", "selective_scan_cuda": "mamba-ssm", "cv2": "opencv-python",
    "causal_conv1d": "causal-conv1d", "transformer_engine": "transformer-engine", "awq_": "autoawq-kernels",
}  # fmt: skip
# Known by name in any path, as in a source tree, and suspected when the message has no path.
_EXTENSIONS = ("flash-attn", "vllm", "xformers", "torchcodec", "torchaudio", "torchvision", "torchao", "deepspeed")


def binary_failure_finding(failure: Failure, environment: Environment) -> Finding | None:
    """Its id and title are those of the static finding for the same cause, so that the two merge."""
    for link in reversed(failure.chain()):
        if damage := _damage_behind(link, environment):
            finding = damage_finding(damage, environment, "error")
        elif fault := next(_faults(link, environment), None):
            finding = fault_finding(_as_read(fault, environment), environment, "error", ())
            if fault.kind == "cuda-symbols":
                twins = two_generations(environment, has_failed=True).get(cuda_wheel_of(fault.needs[0]))
                finding = twins or finding
            elif fault.kind == "torch-symbols" and not fault.package:
                finding = replace(finding, fixes=(*finding.fixes, *_companions(environment)))
        else:
            continue
        return replace(finding, certainty="confirmed", evidence=(*finding.evidence, link.headline))
    return None


def _companions(environment: Environment) -> Iterator[Fix]:
    """Where nothing names the package, the likeliest are those that are installed along with torch."""
    torch, names = environment.packages.get("torch", ""), ("torchvision", "torchaudio")
    releases = {name: release_for(name, torch) for name in names if not environment.lacks(name)}
    if wanted := tuple(f"{name}=={release}" for name, release in releases.items() if release):
        yield Fix(f"If it is torchvision or torchaudio, install the releases for torch {torch}", install=wanted)


def _faults(failure: Failure, environment: Environment) -> Iterator[BinaryFault]:
    message, importer = failure.message[:_LONGEST_MESSAGE], _importer(failure)
    if match := _OLD_SYSTEM.search(message):
        owner = _owner(match["file"] or "") or importer
        yield BinaryFault(owner, "system-library", "", (match["version"],), found=match["library"])
    if match := _UNDEFINED.search(message):
        file, symbol = match["file"] or "", match["symbol"]
        owner = _owner(file) or importer
        # cuDNN's parts call one another by C++ names.
        symbol = "cudnn" if symbol.startswith("_ZN5cudnn") or "libcudnn_" in file else symbol
        if cuda_wheel_of(symbol):
            yield BinaryFault("torch" if owner in ("", "nvidia") else owner, "cuda-symbols", "", (symbol,))
        elif TORCH_SYMBOL.match(symbol) and owner != "torch":
            suspects = [name for name in _EXTENSIONS if name in environment.packages]
            owner = owner or (suspects[0] if len(suspects) == 1 and not file else "")
            yield BinaryFault(owner, "cxx-abi" if _other_abi(symbol, environment) else "torch-symbols", "", (symbol,))
    if match := _NOT_FOUND.search(message):
        yield from _library_faults(match[1], importer)
    if match := _NOT_LOADED_ON_WINDOWS.search(message):
        owners = (_distribution(match[1] or ""), importer)
        yield from (BinaryFault(owner, "torch-symbols", "") for owner in owners if owner in _EXTENSIONS)
    if _NO_OPERATORS.search(message):
        yield BinaryFault("torchvision", "torch-symbols", "")
    if match := _OTHER_CUDA.search(message):
        yield BinaryFault(match[1].lower(), "cuda-major", "")
    if (match := _NOT_LOADED.search(message)) and (owner := _owner(match[1])) in ("torchaudio", "torchvision"):
        yield BinaryFault(owner, "torch-symbols", "")
    if "libtorchcodec" in message:  # it also says so when FFmpeg is missing
        yield from (fault for fault, _ in version_faults(environment) if fault.package == "torchcodec")
    in_torch = bool(_TORCH_WITHOUT_NUMPY.search(message))
    other_cause = environment.lacks("numpy") or numbers(environment.packages.get("torch", "")) >= (2, 3)
    seen = not other_cause if in_torch else _NUMPY_1.search(message)
    if seen and numbers(environment.packages.get("numpy", "2")) >= (2,):
        outdated = (fault.package for fault, _ in version_faults(environment) if fault.kind == "numpy-1")
        owner = "torch" if in_torch else _importer(failure, skipped=("numpy",)) or next(outdated, "")
        yield BinaryFault(owner, "numpy-1", "")


def _library_faults(library: str, importer: str) -> Iterator[BinaryFault]:
    extension = importer not in ("", "torch", "bitsandbytes")
    # Before 2.0 torch split its CUDA library in two, and what was built then still asks for the halves.
    split = library.startswith(("libtorch_cuda_cu.", "libtorch_cuda_cpp."))
    if (extension or (split and not importer)) and TORCH_DEVICE_LIBRARY.fullmatch(library):
        yield BinaryFault(importer, "torch-symbols" if split else "torch-backend", "", (library,))
    elif cuda_wheel_of(library):
        # torch loads its own runtime first, so an extension that finds none wants another.
        other_runtime = extension and library.startswith("libcudart.")
        yield BinaryFault(importer, "cuda-major" if other_runtime else "cuda-missing", "", (library,))


def _as_read(fault: BinaryFault, environment: Environment) -> BinaryFault:
    """The same fault as the files showed it, which is more exact than a message."""
    for known in environment.binary_faults or ():
        same_sort = known.kind == fault.kind or {known.kind, fault.kind}.isdisjoint({"numpy-1", "cuda-shadowed"})
        if same_sort and fault.package in (known.package, ""):
            return known
    return fault


def _other_abi(symbol: str, environment: Environment) -> bool:
    """torch's wheels have the old std::string up to 2.5, and the new one from 2.7."""
    torch = numbers(environment.packages.get("torch", ""))[:2]
    if "__cxx11" in symbol:
        return (0,) < torch <= (2, 5)
    return torch >= (2, 7) and has_old_strings(symbol)


def _owner(path: str) -> str:
    """The distribution that a file belongs to, or nothing."""
    below = re.split(r"(?:site|dist)-packages[/\\]", path)
    if len(below) > 1 and "/nvidia/" in below[-1]:
        return "nvidia"
    if len(below) > 1:
        return _distribution(below[-1])
    names = (
        _distribution(part.removeprefix("lib").partition("_core")[0]) for part in reversed(re.split(r"[/\\]", path))
    )
    return next((name for name in names if name in (*_EXTENSIONS, *_DISTRIBUTIONS.values(), "torch")), "")


def _distribution(relative: str) -> str:
    top = re.split(r"[/\\.]", relative)[0]
    name = next((name for start, name in _DISTRIBUTIONS.items() if top.startswith(start)), top)
    return canonicalize_name(name) if re.fullmatch(r"[A-Za-z][\w-]*", name) else ""


def _importer(failure: Failure, skipped: tuple[str, ...] = ()) -> str:
    """The package whose import was under way. torch only lends its loader to others."""
    files = [each.file for each in failure.frames if "/" in each.file and each.file != "torch/_ops.py"]
    packages = (_distribution(file) for file in reversed(files))
    return next((each for each in packages if each and each not in ("ctypes", "importlib", *skipped)), "")


def _damage_behind(failure: Failure, environment: Environment) -> Damage | None:
    """Damage that stops an import, where the failure is of that sort and points at the damaged package."""
    message = failure.message[:_LONGEST_MESSAGE]
    for damage in environment.damage:
        modules = {damage.package.replace("-", "_"), *(re.split(r"[/.]", path)[0] for path in damage.paths)} - {""}
        mentioned = any(re.search(rf"['/]{re.escape(module)}[./']", message) for module in modules)
        of_import = failure.exception.endswith(("ImportError", "ModuleNotFoundError", "AttributeError", "SyntaxError"))
        if damage.breaks and of_import and (mentioned or _importer(failure) == damage.package):
            return damage
    return None
