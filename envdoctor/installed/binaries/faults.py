"""Compiled packages that will not load beside this torch, NumPy and C library."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from envdoctor.installed.binaries.elf import Elf
from envdoctor.installed.binaries.linker import Linker, Loaded
from envdoctor.installed.binaries.torch_process import TorchProcess, lacking_cuda_symbols
from envdoctor.installed.integrity.records import SHOWN, Contents
from envdoctor.installed.required_imports import Reach
from envdoctor.model.installs import TORCH_DEVICE_LIBRARY, TORCH_SYMBOL, BinaryFault, BinaryKind
from envdoctor.model.versions import numbers
from envdoctor.torch_builds.extensions import ESSENTIAL_FILES, is_essential

_SYSTEM_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_[\d.]+")
_CUDA_RUNTIME = re.compile(r"libcudart[.-][\w.]*so\.(\d+)")  # a wheel's private copy has a hash in its name
_CHECK_CUDA_THEMSELVES = ("torchvision", "torchaudio")
_NEW_STRING = "St7__cxx11"


def extension_fault(package: Contents, process: TorchProcess, cuda: str | None) -> BinaryFault | None:
    """Why a package that is compiled against torch cannot be loaded."""
    linker = process.linker
    known = package.name in ESSENTIAL_FILES
    files = [
        path
        for path in package.binaries
        if not known or is_essential(package.name, path)
        if any(name.startswith(("libtorch", "libc10")) for name in linker.read(f"{package.folder}/{path}").needed)
    ]
    faults = []
    # Of an unknown package's libraries one that loads is enough: the rest may be for other releases of torch.
    for path in sorted(files, key=str.lower, reverse=True):
        if fault := _load_fault(package, path, process, cuda):
            faults.append(replace(fault, breaks=(package.name,) if known else ()))
        elif not known:
            return None
    return next(iter(faults), None)


def _load_fault(package: Contents, path: str, process: TorchProcess, cuda: str | None) -> BinaryFault | None:
    loaded = process.linker.load(f"{package.folder}/{path}")
    library, scope = loaded.libraries[0], [*loaded.libraries, *process.core.libraries]

    def fault(kind: BinaryKind, needs: list[str]) -> BinaryFault:
        return BinaryFault(package.name, kind, path, tuple(needs[:SHOWN]), len(needs))

    if absent := [name for name in loaded.missing if TORCH_DEVICE_LIBRARY.fullmatch(name)]:
        return fault("torch-backend", absent)
    for name in library.needed:
        other = (runtime := _CUDA_RUNTIME.match(name)) and cuda and (int(runtime[1]),) != numbers(cuda)[:1]
        if other and (name in loaded.missing or package.name in _CHECK_CUDA_THEMSELVES):
            return fault("cuda-major", [name])
    # A library of its own that was not found may be loaded by hand first, and hold any symbol.
    if not set(loaded.missing) & {each.rpartition("/")[2] for each in package.binaries}:
        wanted = filter(TORCH_SYMBOL.match, library.imports)
        if lacking := [symbol for symbol in wanted if not any(symbol in each.exports for each in scope)]:
            return fault("cxx-abi" if _other_abi(lacking, scope) else "torch-symbols", sorted(lacking, key=len))
    for provider, symbols in lacking_cuda_symbols(library, scope).items():
        return process.symbols_fault(package.name, path, provider, symbols)
    return _system_fault(package, path, loaded, process.linker)


def _other_abi(lacking: list[str], scope: list[Elf]) -> bool:
    c10 = next((each for each in scope if each.name == "libc10.so"), None)
    if c10 and any(_NEW_STRING in symbol for symbol in c10.exports):
        return any(re.search(r"RK?Ss|ESs", symbol) and _NEW_STRING not in symbol for symbol in lacking)
    return c10 is not None and any(_NEW_STRING in symbol for symbol in lacking)


def system_fault(package: Contents, linker: Linker, reach: Reach) -> BinaryFault | None:
    """A library that is built for a newer glibc or libstdc++ than it gets, and that an import needs."""
    modules = [path for path in package.binaries if not path.rpartition("/")[2].startswith("lib")]
    faults = [
        fault
        for path in modules
        if (fault := _system_fault(package, path, linker.load(f"{package.folder}/{path}"), linker))
    ]
    breaks = package.broken_by((fault.file for fault in faults), reach) if faults else ()
    return replace(faults[0], breaks=breaks) if breaks else None


def _system_fault(package: Contents, path: str, loaded: Loaded, linker: Linker) -> BinaryFault | None:
    for library in loaded.libraries:
        lacking = [
            (version, provider)
            for name, version in library.versions_needed
            if (provider := linker.loaded.get(name)) and provider.versions and version not in provider.versions
            if _SYSTEM_VERSION.fullmatch(version)
        ]
        if lacking:
            version, provider = max(lacking, key=lambda each: numbers(each[0]))
            on_path = os.fspath(Path(provider.path).parent) in (each.rstrip("/") for each in linker.library_path)
            found = os.path.normpath(provider.path)
            return BinaryFault(
                package.name, "system-library", path, (version,), 1, found, "LD_LIBRARY_PATH" if on_path else None
            )
    return None


def numpy_fault(package: Contents) -> BinaryFault | None:
    """Is it built against NumPy 1? The name by which a library asks for NumPy's C API says so."""
    for path in _numpy_users(package):
        with suppress(OSError, ValueError), Path(package.folder, path).open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if data.find(b"numpy.core._multiarray_umath\0") >= 0 and data.find(b"_ARRAY_API") >= 0:
                old = data.find(b"numpy._core._multiarray_umath") < 0
                return BinaryFault(package.name, "numpy-1", path, breaks=(package.name,)) if old else None
    return None


def _numpy_users(package: Contents) -> Iterator[str]:
    """The libraries that call Python, smallest first: one answer holds for the whole build."""
    for path in sorted(package.binaries, key=lambda each: package.files[each] or 0):
        name = path.rpartition("/")[2]
        if not name.startswith("lib") or "python" in name:
            yield path
