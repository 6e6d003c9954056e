"""Reads a package's shared libraries, to find those that will not load beside this torch, NumPy and C library."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from envdoctor.installed.binaries.cxx_abi import uses_new_abi, uses_old_abi
from envdoctor.installed.binaries.elf import Elf
from envdoctor.installed.binaries.linker import Linker, LoadResult
from envdoctor.installed.binaries.torch_process import TorchProcess, missing_cuda_symbols
from envdoctor.installed.records import PackageFiles
from envdoctor.installed.required_imports import RequiredImports
from envdoctor.model.installs import MAX_EXAMPLES, TORCH_DEVICE_LIBRARY, TORCH_SYMBOL, BinaryFault, BinaryKind
from envdoctor.model.versions import numbers
from envdoctor.torch_builds.extensions import ESSENTIAL_FILES, is_essential

_SYSTEM_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_[\d.]+")
_CUDA_RUNTIME = re.compile(r"libcudart[.-][\w.]*so\.(\d+)")  # a wheel's private copy has a hash in its name
_REFUSE_ANOTHER_CUDA = ("torchvision", "torchaudio")  # they compare their CUDA with torch's as they are imported


def extension_fault(package: PackageFiles, process: TorchProcess, cuda: str | None) -> BinaryFault | None:
    """Returns why a package that is compiled against torch cannot load. `cuda` is the version that torch is built for.

    For a known package, each essential library has to load. For an unknown one, any one library is enough, since the
    rest may be for other releases of torch.
    """
    is_known = package.name in ESSENTIAL_FILES
    files = [
        path
        for path in package.binaries
        if not is_known or is_essential(package.name, path)
        if _links_to_torch(process.linker.read(f"{package.folder}/{path}"))
    ]
    faults = []
    for path in sorted(files, key=str.lower, reverse=True):
        if fault := _load_fault(package, path, process, cuda):
            faults.append(replace(fault, breaks=(package.name,) if is_known else ()))
        elif not is_known:
            return None
    return faults[0] if faults else None


def _links_to_torch(library: Elf) -> bool:
    return any(name.startswith(("libtorch", "libc10")) for name in library.needed)


def _load_fault(package: PackageFiles, path: str, process: TorchProcess, cuda: str | None) -> BinaryFault | None:
    """Loads one library of the package after torch, and returns the first reason why that would fail."""
    loaded = process.linker.load(f"{package.folder}/{path}")
    library, scope = loaded.libraries[0], [*loaded.libraries, *process.torch.libraries]

    def fault(kind: BinaryKind, needs: list[str]) -> BinaryFault:
        return BinaryFault(package.name, kind, path, tuple(needs[:MAX_EXAMPLES]), len(needs))

    if device_libraries := [name for name in loaded.missing if TORCH_DEVICE_LIBRARY.fullmatch(name)]:
        return fault("torch-backend", device_libraries)
    for name in library.needed:
        if _is_other_cuda_runtime(name, cuda) and (name in loaded.missing or package.name in _REFUSE_ANOTHER_CUDA):
            return fault("cuda-major", [name])
    # If one of the package's own libraries was not found, the package may load it by path, and it may hold any symbol.
    own_libraries = {binary.rpartition("/")[2] for binary in package.binaries}
    if own_libraries.isdisjoint(loaded.missing):
        torch_symbols = filter(TORCH_SYMBOL.match, library.imports)
        if missing := [symbol for symbol in torch_symbols if not any(symbol in other.exports for other in scope)]:
            return fault("cxx-abi" if _is_abi_mismatch(missing, scope) else "torch-symbols", sorted(missing, key=len))
    for provider, symbols in missing_cuda_symbols(library, scope).items():
        return process.symbols_fault(package.name, path, provider, symbols)
    return _symbol_version_fault(package, path, loaded, process.linker)


def _is_other_cuda_runtime(library_name: str, cuda: str | None) -> bool:
    runtime = _CUDA_RUNTIME.match(library_name)
    return bool(runtime and cuda and (int(runtime[1]),) != numbers(cuda)[:1])


def _is_abi_mismatch(missing_symbols: list[str], scope: list[Elf]) -> bool:
    """Whether a missing symbol is for the C++ ABI that torch's libc10 does not have."""
    c10 = next((library for library in scope if library.name == "libc10.so"), None)
    if c10 is None:
        return False
    if any(map(uses_new_abi, c10.exports)):
        return any(map(uses_old_abi, missing_symbols))
    return any(map(uses_new_abi, missing_symbols))


def system_library_fault(package: PackageFiles, linker: Linker, imports: RequiredImports) -> BinaryFault | None:
    """Returns a fault if an import needs an extension module that is built for a newer glibc or libstdc++."""
    modules = [path for path in package.binaries if not path.rpartition("/")[2].startswith("lib")]
    faults = [
        fault
        for path in modules
        if (fault := _symbol_version_fault(package, path, linker.load(f"{package.folder}/{path}"), linker))
    ]
    if faults and (breaks := package.libraries_needing((fault.file for fault in faults), imports)):
        return replace(faults[0], breaks=breaks)
    return None


def _symbol_version_fault(package: PackageFiles, path: str, loaded: LoadResult, linker: Linker) -> BinaryFault | None:
    """Returns a fault if a loaded library needs a symbol version, such as GLIBC_2.32, that the system's lacks."""
    for library in loaded.libraries:
        missing = [
            (version, provider)
            for name, version in library.versions_needed
            if (provider := linker.loaded.get(name)) and provider.versions and version not in provider.versions
            if _SYSTEM_VERSION.fullmatch(version)
        ]
        if missing:
            version, provider = max(missing, key=lambda pair: numbers(pair[0]))
            on_path = os.fspath(Path(provider.path).parent) in (folder.rstrip("/") for folder in linker.library_path)
            return BinaryFault(
                package.name,
                "system-library",
                path,
                needs=(version,),
                count=1,
                found=os.path.normpath(provider.path),
                place="LD_LIBRARY_PATH" if on_path else None,
            )
    return None


def numpy_fault(package: PackageFiles) -> BinaryFault | None:
    """Returns a fault if the package is built against NumPy 1. The name under which it imports the C API shows that."""
    for path in _python_binaries(package):
        with suppress(OSError, ValueError), Path(package.folder, path).open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if data.find(b"numpy.core._multiarray_umath\0") >= 0 and data.find(b"_ARRAY_API") >= 0:
                knows_numpy_2 = data.find(b"numpy._core._multiarray_umath") >= 0
                return None if knows_numpy_2 else BinaryFault(package.name, "numpy-1", path, breaks=(package.name,))
    return None


def _python_binaries(package: PackageFiles) -> Iterator[str]:
    """Yields the libraries that call Python. The smallest come first, since one answer holds for the whole build."""
    for path in sorted(package.binaries, key=lambda binary: package.sizes[binary] or 0):
        name = path.rpartition("/")[2]
        if not name.startswith("lib") or "python" in name:
            yield path
