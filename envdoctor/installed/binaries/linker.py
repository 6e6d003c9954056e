"""Which shared libraries a process would load, by the search order of ld.so(8)."""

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


class Loaded(NamedTuple):
    libraries: list[Elf]  # the one asked for, and all that it needs
    missing: list[str]


class Linker:
    """One process. A name that was loaded once is never searched for again."""

    def __init__(self, executable: str, library_path: str, preload: str) -> None:
        self.library_path = [folder or "." for folder in re.split("[:;]", library_path)] if library_path else []
        self.loaded: dict[str, Elf] = {}
        self.consulted = {_LINKER_CACHE}  # what the answers depend on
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
        if path not in self._files:
            self._files[path] = Elf(path)
            self.consulted.add(path)
        return self._files[path]

    def load(self, path: str, last_resort: Sequence[str] = ()) -> Loaded:
        first = self.read(path)
        if first.readable and first.name.startswith("lib"):
            self.loaded.setdefault(first.name, first)
        chains, missing, seen = [[first]], [], set()
        for chain in chains:  # breadth first; it grows on the way
            for name in chain[0].needed:
                if name not in seen:
                    seen.add(name)
                    if found := self.search(name, chain, last_resort):
                        self.loaded[name] = found
                        chains.append([found, *chain])
                    else:
                        missing.append(name)
        return Loaded([chain[0] for chain in chains], missing)

    def search(self, name: str, chain: Sequence[Elf], last_resort: Sequence[str] = ()) -> Elf | None:
        """The library that the first of a chain gets, which was itself loaded for the second, and so on."""
        if name in self.loaded:
            return self.loaded[name]
        inherited = [] if chain[0].runpath else [folder for each in (*chain, self._program) for folder in each.rpath]
        folders = [*inherited, *self.library_path, *chain[0].runpath]
        return self._first(self._candidates(name, folders, last_resort))

    def _candidates(self, name: str, folders: Iterable[str], last_resort: Sequence[str]) -> Iterator[str]:
        yield from self._within(folders, name)
        yield from self._system.get(name, ())
        yield from self._within([*_SYSTEM_FOLDERS, *last_resort], name)

    def _within(self, folders: Iterable[str], name: str) -> Iterator[str]:
        for folder in folders:
            # An empty entry means the working directory, which changes all the time.
            self.consulted.add(folder if folder.startswith("/") else f"{folder}/{name}")
            yield f"{folder}/{name}"

    def _first(self, paths: Iterable[str]) -> Elf | None:
        present = (self.read(path) for path in paths if os.path.isfile(path))  # noqa: PTH113 - never raises
        # The linker passes over a library for another processor.
        return next((each for each in present if each.cut_short or each.machine == self._program.machine), None)

    @cached_property
    def _system(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        with suppress(OSError):
            for path in map(os.fsdecode, re.findall(rb"(?<=\0)/[^\0]+\.so[^\0/]*", Path(_LINKER_CACHE).read_bytes())):
                paths.setdefault(path.rpartition("/")[2], []).append(path)
        return paths
