"""The libraries of a process that has imported torch, and what is amiss among NVIDIA's."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from envdoctor.installed.binaries.elf import Elf
from envdoctor.installed.binaries.linker import Linker, Loaded
from envdoctor.installed.integrity.records import SHOWN
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.model.installs import BinaryFault, Place, cuda_wheel_of


class TorchProcess:
    def __init__(self, linker: Linker, torch: Path, interpreter: Interpreter) -> None:
        self.linker = linker
        self._torch = torch
        self._prefix = interpreter.prefix
        # torch prefers the folders named after a library to the one named after the CUDA release.
        roots = [Path(folder, "nvidia") for folder in interpreter.path]
        folders = [
            each for root in roots for each in sorted(root.glob("*/lib"), key=lambda lib: lib.parts[-2][-1].isdigit())
        ]
        linker.consulted.update(map(str, [*roots, *folders]))
        self._wheels = [file for folder in folders for file in sorted(folder.glob("lib*.so.*"))]

        # Where a CUDA library is not found, torch looks for it among NVIDIA's wheels.
        last_resort = list(map(str, folders))
        first = linker.load(str(torch / "lib" / "libtorch_global_deps.so"), last_resort)
        if any(name.startswith("libcudart.") for name in linker.loaded):
            for file in self._preloaded():
                linker.load(str(file))
        second = linker.load(str(torch / "lib" / "libtorch_python.so"), last_resort)
        self.core = Loaded(list(dict.fromkeys([*first.libraries, *second.libraries])), first.missing + second.missing)

    def _preloaded(self) -> Iterator[Path]:
        """What newer releases load by path so that LD_LIBRARY_PATH cannot interfere: all the wheels, or a few."""
        try:
            source = (self._torch / "__init__.py").read_text(encoding="utf-8", errors="replace")
        except OSError:
            return
        after_success = source.partition('"/proc/self/maps"')[2].partition("except OSError")[0]
        pattern = r'"(lib[\w-]+\.so\.)\*'
        names = re.findall(pattern, after_success)
        for name in names or (re.findall(pattern, source) if "_preload_cuda_deps(" in after_success else []):
            yield from [file for file in self._wheels if file.name.startswith(name)][:1]

    def faults(self) -> Iterator[BinaryFault]:
        if missing := [name for name in dict.fromkeys(self.core.missing) if cuda_wheel_of(name)]:
            yield BinaryFault("torch", "cuda-missing", "torch/lib", tuple(missing), len(missing), breaks=("torch",))
            return
        nvidia = [each for each in self.core.libraries if cuda_wheel_of(each.name)]
        if any(not each.readable for each in nvidia):
            return
        blamed = set()
        for user in self.core.libraries if nvidia else ():
            for provider, symbols in lacking_cuda_symbols(user, [*self.linker.preloaded, *nvidia]).items():
                if provider not in blamed:
                    blamed.add(provider)
                    yield self.symbols_fault("torch", Path(user.path).name, provider, symbols)
        if not blamed:
            yield from self._shadowed(nvidia)

    def symbols_fault(self, package: str, file: str, provider: Elf, symbols: list[str]) -> BinaryFault:
        place = self._place(provider)
        found = os.path.normpath(provider.path) if place else provider.name
        return BinaryFault(
            package, "cuda-symbols", file, tuple(symbols[:SHOWN]), len(symbols), found, place, (package,)
        )

    def _shadowed(self, nvidia: list[Elf]) -> Iterator[BinaryFault]:
        # cuDNN opens its parts by name once it is used.
        parts = [
            part
            for cudnn in nvidia
            if cudnn.name.startswith("libcudnn.")
            for file in self._wheels
            if file.name.startswith("libcudnn_") and (part := self.linker.search(file.name, [cudnn]))
        ]
        strangers: dict[tuple[str, Place], dict[str, None]] = {}
        for library in nvidia + parts:
            ours = [self.linker.read(str(file)).size for file in self._wheels if file.name == library.name]
            if ours and library.size not in ours and (place := self._place(library)):
                strangers.setdefault((os.path.normpath(Path(library.path).parent), place), {})[library.name] = None
        for (folder, place), names in strangers.items():
            yield BinaryFault("torch", "cuda-shadowed", "torch/lib", tuple(names), len(names), folder, place)

    def _place(self, library: Elf) -> Place | None:
        """What brought in a library that is not the wheels' own."""
        folder = os.path.realpath(Path(library.path).parent)
        if folder in {
            os.path.realpath(each) for each in {self._torch / "lib", *(file.parent for file in self._wheels)}
        }:
            return None
        if library in self.linker.preloaded:
            return "LD_PRELOAD"
        if folder in map(os.path.realpath, self.linker.library_path):
            return "LD_LIBRARY_PATH"
        return "conda" if folder.startswith(os.path.realpath(self._prefix) + os.sep) else "system"


def lacking_cuda_symbols(user: Elf, scope: list[Elf]) -> dict[Elf, list[str]]:
    """The symbols that one library needs of NVIDIA's and does not get, under the library that should have them."""
    providers = {cuda_wheel_of(each.name): each for each in reversed(scope) if each.name in user.needed}
    lacking: dict[Elf, list[str]] = {}
    for symbol in user.imports if providers.keys() - {None} else ():
        wheel = cuda_wheel_of(symbol)
        if wheel and wheel in providers and not any(symbol in each.exports for each in (providers[wheel], *scope)):
            lacking.setdefault(providers[wheel], []).append(symbol)
    return lacking
