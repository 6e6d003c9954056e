"""Recognises the error messages of the dynamic linker and of compiled packages, with or without known versions."""

import re
from collections.abc import Iterator

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from envdoctor.installed.binaries.cxx_abi import uses_new_abi, uses_old_abi
from envdoctor.installed.binaries.findings import clashing_wheels_finding, fault_finding
from envdoctor.installed.binaries.versions import clashing_cuda_wheels, inferred_faults
from envdoctor.installed.integrity.findings import damage_finding
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.installs import TORCH_DEVICE_LIBRARY, TORCH_SYMBOL, BinaryFault, Damage, cuda_wheel_of
from envdoctor.model.versions import numbers
from envdoctor.torch_builds.extensions import release_for

_MAX_MESSAGE_LENGTH = 4000
_UNDEFINED_SYMBOL = re.compile(
    r"(?:(?<!\S)(?P<file>\S+): )?(?:undefined symbol:? [`'\"]?|symbol (?=\S+ version )|Symbol not found: _)"
    r"(?P<symbol>\w+)"
)
_LIBRARY_NOT_FOUND = re.compile(
    r"(?<![\w.+-])(lib[\w.+-]+?)(?:: cannot open shared object file|\.\*\[0-9\] not found in the system path)"
)
_VERSION_NOT_FOUND = re.compile(
    r"(?<!\S)(?P<library>\S+): version [`'‘](?P<version>(?:GLIBC|GLIBCXX|CXXABI)_[\d.]+)['’] not found"  # noqa: RUF001
    r"(?: \(required by (?P<file>[^)]+)\))?"
)
_NO_TORCHVISION_OPERATORS = re.compile(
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
# Extensions of torch that are recognised anywhere in a path, as in a source tree, and suspected if there is no path.
_EXTENSIONS = ("flash-attn", "vllm", "xformers", "torchcodec", "torchaudio", "torchvision", "torchao", "deepspeed")
_IMPORT_EXCEPTIONS = ("ImportError", "ModuleNotFoundError", "AttributeError", "SyntaxError")


def binary_failure_finding(failure: Failure, environment: Environment) -> Finding | None:
    """Explains a failure by damaged files or a binary fault. The finding merges with the static one for that cause."""
    for link in reversed(failure.chain()):
        if damage := _damage_behind(link, environment):
            finding = damage_finding(damage, environment)
        elif fault := next(_faults_in_message(link, environment), None):
            finding = _finding_for_fault(fault, environment)
        else:
            continue
        return replace(finding, certainty="confirmed", evidence=(*finding.evidence, link.headline))
    return None


def _finding_for_fault(fault: BinaryFault, environment: Environment) -> Finding:
    if fault.kind == "cuda-symbols":
        library = cuda_wheel_of(fault.needs[0])
        if library and (wheels := clashing_cuda_wheels(environment).get(library)):
            return clashing_wheels_finding(wheels, environment, has_failed=True)
    finding = fault_finding(_scanned_counterpart(fault, environment) or fault, environment)
    if fault.kind == "torch-symbols" and not fault.package:
        return replace(finding, fixes=(*finding.fixes, *_companion_fixes(environment)))
    return finding


def _scanned_counterpart(fault: BinaryFault, environment: Environment) -> BinaryFault | None:
    """Returns the same fault as the scan of the files found it, which is more exact than a message."""
    for scanned in environment.binary_faults or ():
        # A message may show a failure to link under another kind than the files do.
        both_fail_to_link = {scanned.kind, fault.kind}.isdisjoint({"numpy-1", "cuda-shadowed"})
        if (scanned.kind == fault.kind or both_fail_to_link) and fault.package in (scanned.package, ""):
            return scanned
    return None


def _companion_fixes(environment: Environment) -> Iterator[Fix]:
    """Yields a fix for torchvision and torchaudio, which are the likeliest cause where no package is named."""
    torch = environment.packages.get("torch", "")
    releases = {name: release_for(name, torch) for name in ("torchvision", "torchaudio") if not environment.lacks(name)}
    if wanted := tuple(f"{name}=={release}" for name, release in releases.items() if release):
        summary = f"If that package is torchvision or torchaudio, install their releases for torch {torch}"
        yield Fix(summary, install=wanted)


def _faults_in_message(failure: Failure, environment: Environment) -> Iterator[BinaryFault]:
    """Yields the faults that the message may mean, the best first."""
    message, importer = failure.message[:_MAX_MESSAGE_LENGTH], _importing_package(failure)
    if match := _VERSION_NOT_FOUND.search(message):
        owner = _file_owner(match["file"] or "") or importer
        yield BinaryFault(owner, "system-library", "", (match["version"],), found=match["library"])
    if match := _UNDEFINED_SYMBOL.search(message):
        yield from _undefined_symbol_faults(match["symbol"], match["file"] or "", importer, environment)
    if match := _LIBRARY_NOT_FOUND.search(message):
        yield from _missing_library_faults(match[1], importer)
    if match := _NOT_LOADED_ON_WINDOWS.search(message):
        owners = (_distribution_name(match[1] or ""), importer)
        yield from (BinaryFault(owner, "torch-symbols", "") for owner in owners if owner in _EXTENSIONS)
    if _NO_TORCHVISION_OPERATORS.search(message):
        yield BinaryFault("torchvision", "torch-symbols", "")
    if match := _OTHER_CUDA.search(message):
        yield BinaryFault(match[1].lower(), "cuda-major", "")
    if (match := _NOT_LOADED.search(message)) and (owner := _file_owner(match[1])) in ("torchaudio", "torchvision"):
        yield BinaryFault(owner, "torch-symbols", "")
    if "libtorchcodec" in message:  # a missing FFmpeg gives the same message, so the versions have to decide
        yield from (fault for fault, _ in inferred_faults(environment) if fault.package == "torchcodec")
    yield from _numpy_faults(message, failure, environment)


def _undefined_symbol_faults(symbol: str, file: str, importer: str, environment: Environment) -> Iterator[BinaryFault]:
    owner = _file_owner(file) or importer
    if symbol.startswith("_ZN5cudnn") or "libcudnn_" in file:  # cuDNN's parts call one another by C++ names
        symbol = "cudnn"
    if cuda_wheel_of(symbol):
        yield BinaryFault("torch" if owner in ("", "nvidia") else owner, "cuda-symbols", "", (symbol,))
    elif TORCH_SYMBOL.match(symbol) and owner != "torch":
        suspects = [name for name in _EXTENSIONS if name in environment.packages]
        if not owner and not file and len(suspects) == 1:
            owner = suspects[0]
        yield BinaryFault(owner, "cxx-abi" if _is_abi_mismatch(symbol, environment) else "torch-symbols", "", (symbol,))


def _missing_library_faults(library: str, importer: str) -> Iterator[BinaryFault]:
    in_extension = importer not in ("", "torch", "bitsandbytes")
    # Before 2.0 torch split its CUDA library in two, and what was built then still asks for the halves.
    is_split_library = library.startswith(("libtorch_cuda_cu.", "libtorch_cuda_cpp."))
    if (in_extension or (is_split_library and not importer)) and TORCH_DEVICE_LIBRARY.fullmatch(library):
        yield BinaryFault(importer, "torch-symbols" if is_split_library else "torch-backend", "", (library,))
    elif cuda_wheel_of(library):
        # torch loads its own CUDA runtime first, so an extension that finds none wants another release.
        wants_other_runtime = in_extension and library.startswith("libcudart.")
        yield BinaryFault(importer, "cuda-major" if wants_other_runtime else "cuda-missing", "", (library,))


def _numpy_faults(message: str, failure: Failure, environment: Environment) -> Iterator[BinaryFault]:
    if numbers(environment.packages.get("numpy", "2")) < (2,):  # an unknown NumPy may well be 2
        return
    if _TORCH_WITHOUT_NUMPY.search(message):
        has_other_cause = environment.lacks("numpy") or numbers(environment.packages.get("torch", "")) >= (2, 3)
        if not has_other_cause:
            yield BinaryFault("torch", "numpy-1", "")
    elif _NUMPY_1.search(message):
        outdated = (fault.package for fault, _ in inferred_faults(environment) if fault.kind == "numpy-1")
        yield BinaryFault(_importing_package(failure, skipped=("numpy",)) or next(outdated, ""), "numpy-1", "")


def _is_abi_mismatch(symbol: str, environment: Environment) -> bool:
    """Whether the symbol is for the C++ ABI that this release of torch certainly does not have."""
    torch = numbers(environment.packages.get("torch", ""))[:2]
    if uses_new_abi(symbol):
        return (0,) < torch <= (2, 5)
    return torch >= (2, 7) and uses_old_abi(symbol)


def _file_owner(path: str) -> str:
    """Returns the distribution that a file belongs to, `nvidia` for any of NVIDIA's wheels, or "" if it is unknown."""
    *above, below = re.split(r"(?:site|dist)-packages[/\\]", path)
    if above:
        return "nvidia" if "/nvidia/" in below else _distribution_name(below)
    for part in reversed(re.split(r"[/\\]", path)):
        name = _distribution_name(part.removeprefix("lib").partition("_core")[0])
        if name in (*_EXTENSIONS, *_DISTRIBUTIONS.values(), "torch"):
            return name
    return ""


def _distribution_name(relative_path: str) -> str:
    """Returns the distribution that a path below site-packages suggests, or "" if that is no valid name."""
    top = re.split(r"[/\\.]", relative_path)[0]
    name = next((name for prefix, name in _DISTRIBUTIONS.items() if top.startswith(prefix)), top)
    return canonicalize_name(name) if re.fullmatch(r"[A-Za-z][\w-]*", name) else ""


def _importing_package(failure: Failure, skipped: tuple[str, ...] = ()) -> str:
    """Returns the package whose import was under way, or "". torch/_ops.py only loads libraries for other packages."""
    files = [frame.file for frame in failure.frames if "/" in frame.file and frame.file != "torch/_ops.py"]
    packages = (_distribution_name(file) for file in reversed(files))
    return next((package for package in packages if package not in ("", "ctypes", "importlib", *skipped)), "")


def _damage_behind(failure: Failure, environment: Environment) -> Damage | None:
    """Returns damage that breaks an import, if the failure is one of an import and points at the damaged package."""
    if not failure.exception.endswith(_IMPORT_EXCEPTIONS):
        return None
    message = failure.message[:_MAX_MESSAGE_LENGTH]
    for damage in environment.damage:
        modules = {damage.package.replace("-", "_"), *(re.split(r"[/.]", path)[0] for path in damage.paths)} - {""}
        is_mentioned = any(re.search(rf"['/]{re.escape(module)}[./']", message) for module in modules)
        if damage.breaks and (is_mentioned or _importing_package(failure) == damage.package):
            return damage
    return None
