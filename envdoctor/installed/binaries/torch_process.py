"""Simulates the libraries that `import torch` loads, and finds the faults among NVIDIA's."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from envdoctor.installed.binaries.elf import Elf
from envdoctor.installed.binaries.linker import Linker, LoadResult
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.model.installs import MAX_EXAMPLES, BinaryFault, SearchLocation, cuda_wheel_of

_LIBRARY_GLOB = r'"(lib[\w-]+\.so\.)\*'  # as torch's source names a library: "libnccl.so.*[0-9]"


class TorchProcess:
    """The shared libraries of a process that has imported torch. Creating one loads them into `linker`."""

    def __init__(self, linker: Linker, torch_folder: Path, interpreter: Interpreter) -> None:
        self.linker = linker
        self._torch_folder = torch_folder
        self._prefix = interpreter.prefix
        roots = [Path(folder, "nvidia") for folder in interpreter.path]
        # torch prefers the folders named after a library to the one named after the CUDA release, such as cu13.
        wheel_folders = [
            folder
            for root in roots
            for folder in sorted(root.glob("*/lib"), key=lambda lib: lib.parent.name[-1].isdigit())
        ]
        linker.paths_read.update(map(str, [*roots, *wheel_folders]))
        self._wheel_files = [file for folder in wheel_folders for file in sorted(folder.glob("lib*.so.*"))]

        # Where a CUDA library is not found, torch looks for it among NVIDIA's wheels.
        last_resort = list(map(str, wheel_folders))
        global_deps = linker.load(str(torch_folder / "lib" / "libtorch_global_deps.so"), last_resort)
        if any(name.startswith("libcudart.") for name in linker.loaded):
            for file in self._preloaded_wheel_files():
                linker.load(str(file))
        bindings = linker.load(str(torch_folder / "lib" / "libtorch_python.so"), last_resort)
        libraries = list(dict.fromkeys([*global_deps.libraries, *bindings.libraries]))
        self.torch = LoadResult(libraries, global_deps.missing + bindings.missing)

    @property
    def has_known_layout(self) -> bool:
        """Whether torch's libraries are where its wheels have them. If not, nothing can be concluded."""
        return any(library.name == "libc10.so" and library.readable for library in self.torch.libraries)

    def _preloaded_wheel_files(self) -> Iterator[Path]:
        """Yields the libraries that newer releases load by path, so that LD_LIBRARY_PATH cannot interfere.

        torch's source shows which: some releases name a few after they read /proc/self/maps, and others load them all.
        """
        try:
            source = (self._torch_folder / "__init__.py").read_text(encoding="utf-8", errors="replace")
        except OSError:
            return
        preloading_code = source.partition('"/proc/self/maps"')[2].partition("except OSError")[0]
        names = re.findall(_LIBRARY_GLOB, preloading_code)
        if not names and "_preload_cuda_deps(" in preloading_code:
            names = re.findall(_LIBRARY_GLOB, source)
        for name in names:
            if found := next((file for file in self._wheel_files if file.name.startswith(name)), None):
                yield found

    def faults(self) -> Iterator[BinaryFault]:
        """Yields only the worst kind of fault among NVIDIA's libraries: missing, lacking symbols, or shadowed."""
        if missing := [name for name in dict.fromkeys(self.torch.missing) if cuda_wheel_of(name)]:
            yield BinaryFault("torch", "cuda-missing", "torch/lib", tuple(missing), len(missing), breaks=("torch",))
            return
        nvidia = [library for library in self.torch.libraries if cuda_wheel_of(library.name)]
        if not nvidia or not all(library.readable for library in nvidia):
            return
        reported = set()
        for library in self.torch.libraries:
            for provider, symbols in missing_cuda_symbols(library, [*self.linker.preloaded, *nvidia]).items():
                if provider not in reported:
                    reported.add(provider)
                    yield self.symbols_fault("torch", Path(library.path).name, provider, symbols)
        if not reported:
            yield from self._shadowing_faults(nvidia)

    def symbols_fault(self, package: str, file: str, provider: Elf, symbols: list[str]) -> BinaryFault:
        """Returns the fault of a package's file, which needs symbols that the CUDA library `provider` lacks."""
        location = self._location(provider)
        found = os.path.normpath(provider.path) if location else provider.name
        shown = tuple(symbols[:MAX_EXAMPLES])
        return BinaryFault(package, "cuda-symbols", file, shown, len(symbols), found, location, breaks=(package,))

    def _shadowing_faults(self, nvidia: list[Elf]) -> Iterator[BinaryFault]:
        """Yields a fault for each folder whose libraries load in place of different ones from the wheels."""
        # cuDNN opens its parts by name once it is used.
        cudnn_parts = [
            part
            for cudnn in nvidia
            if cudnn.name.startswith("libcudnn.")
            for file in self._wheel_files
            if file.name.startswith("libcudnn_") and (part := self.linker.search(file.name, [cudnn]))
        ]
        by_folder: dict[tuple[str, SearchLocation], list[str]] = {}
        for library in nvidia + cudnn_parts:
            wheel_sizes = [self.linker.read(str(file)).size for file in self._wheel_files if file.name == library.name]
            if wheel_sizes and library.size not in wheel_sizes and (location := self._location(library)):
                names = by_folder.setdefault((os.path.normpath(Path(library.path).parent), location), [])
                if library.name not in names:
                    names.append(library.name)
        for (folder, location), names in by_folder.items():
            yield BinaryFault("torch", "cuda-shadowed", "torch/lib", tuple(names), len(names), folder, location)

    def _location(self, library: Elf) -> SearchLocation | None:
        """Returns where the linker found a library, or None if it is torch's own or from NVIDIA's wheels."""
        folder = os.path.realpath(Path(library.path).parent)
        own_folders = {self._torch_folder / "lib", *(file.parent for file in self._wheel_files)}
        if folder in map(os.path.realpath, own_folders):
            return None
        if library in self.linker.preloaded:
            return "LD_PRELOAD"
        if folder in map(os.path.realpath, self.linker.library_path):
            return "LD_LIBRARY_PATH"
        return "conda" if folder.startswith(os.path.realpath(self._prefix) + os.sep) else "system"


def missing_cuda_symbols(library: Elf, scope: list[Elf]) -> dict[Elf, list[str]]:
    """Returns NVIDIA's symbols that a library needs and none in `scope` has, by the library that should have them."""
    providers = {cuda_wheel_of(other.name): other for other in reversed(scope) if other.name in library.needed}
    providers.pop(None, None)
    if not providers:  # its symbols, which are slow to read, are then not needed
        return {}
    missing: dict[Elf, list[str]] = {}
    for symbol in library.imports:
        provider = providers.get(cuda_wheel_of(symbol))
        if provider and not any(symbol in other.exports for other in (provider, *scope)):
            missing.setdefault(provider, []).append(symbol)
    return missing
