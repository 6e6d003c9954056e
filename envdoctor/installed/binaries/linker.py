"""Works out which shared libraries a process would load, by the search order of ld.so(8)."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from envdoctor.installed.binaries.elf import Elf

_LINKER_CACHE = "/etc/ld.so.cache"
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


class LoadResult(NamedTuple):
    """What loading one library brings in."""

    libraries: list[Elf]  # the one asked for, and all that it needs
    missing: list[str]  # the names that were not found


class Linker:
    """The dynamic linker of one simulated process. A name that was loaded once is never searched for again."""

    def __init__(self, executable: str, library_path: str, preload: str) -> None:
        self.library_path = [folder or "." for folder in re.split("[:;]", library_path)] if library_path else []
        self.loaded: dict[str, Elf] = {}
        self.paths_read = {_LINKER_CACHE}  # the files and folders on which its answers depend
        self._files: dict[str, Elf] = {}
        self._program = self.read(os.path.realpath(executable))
        self.preloaded = [
            found
            for name in re.findall(r"[^:\s]+", preload)
            if (found := self.read(name) if "/" in name else self.search(name, [self._program]))
        ]
        for library in [*self.preloaded, self._program]:
            self.load(library.path)

    def read(self, path: str) -> Elf:
        """Returns the file at a path, without loading it."""
        if path not in self._files:
            self._files[path] = Elf(path)
            self.paths_read.add(path)
        return self._files[path]

    def load(self, path: str, last_resort: Sequence[str] = ()) -> LoadResult:
        """Loads a library and its dependencies. The `last_resort` folders are searched after all others."""
        first = self.read(path)
        if first.readable and first.name.startswith("lib"):
            self.loaded.setdefault(first.name, first)
        # A chain is a library, then the one that it was loaded for, and so on. RPATHs are inherited along it.
        chains, missing, seen = [[first]], [], set()
        for chain in chains:  # breadth first; the list grows during the loop
            for name in chain[0].needed:
                if name not in seen:
                    seen.add(name)
                    if found := self.search(name, chain, last_resort):
                        self.loaded[name] = found
                        chains.append([found, *chain])
                    else:
                        missing.append(name)
        return LoadResult([chain[0] for chain in chains], missing)

    def search(self, name: str, chain: Sequence[Elf], last_resort: Sequence[str] = ()) -> Elf | None:
        """Returns the library that the linker finds under this name for the first library of the chain."""
        if name in self.loaded:
            return self.loaded[name]
        if chain[0].runpath:
            folders = [*self.library_path, *chain[0].runpath]
        else:
            rpaths = [folder for library in (*chain, self._program) for folder in library.rpath]
            folders = [*rpaths, *self.library_path]
        return self._first_usable(self._candidates(name, folders, last_resort))

    def _candidates(self, name: str, folders: Iterable[str], last_resort: Sequence[str]) -> Iterator[str]:
        yield from self._paths_in(folders, name)
        yield from self._linker_cache.get(name, ())
        yield from self._paths_in([*_SYSTEM_FOLDERS, *last_resort], name)

    def _paths_in(self, folders: Iterable[str], name: str) -> Iterator[str]:
        for folder in folders:
            # A relative entry may be the working directory, which changes all the time, so only the file is watched.
            self.paths_read.add(folder if folder.startswith("/") else f"{folder}/{name}")
            yield f"{folder}/{name}"

    def _first_usable(self, paths: Iterable[str]) -> Elf | None:
        present = (self.read(path) for path in paths if os.path.isfile(path))  # noqa: PTH113 - never raises
        # The linker skips a library for another processor.
        return next((elf for elf in present if elf.truncated or elf.machine == self._program.machine), None)

    @cached_property
    def _linker_cache(self) -> dict[str, list[str]]:
        """The paths in /etc/ld.so.cache, by file name."""
        paths: dict[str, list[str]] = {}
        with suppress(OSError):
            for path in map(os.fsdecode, re.findall(rb"(?<=\0)/[^\0]+\.so[^\0/]*", Path(_LINKER_CACHE).read_bytes())):
                paths.setdefault(path.rpartition("/")[2], []).append(path)
        return paths
