"""What the dynamic linker reads of a 64-bit little-endian ELF file.

pyelftools builds an object for each symbol, which takes seconds for libtorch; this takes milliseconds.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_MAGIC = b"\x7fELF"
_HEADER = struct.Struct("<4sBB12xH12xQQ8xH2xH2x")
_SEGMENT = struct.Struct("<I4xQ16xQ16x")
_SECTION = struct.Struct("<4xI16xQQII16x")
_SYMBOL = struct.Struct("<IBxH16x")
_PT_LOAD, _STB_GLOBAL = 1, 1
_DYNAMIC, _DYNSYM, _VERDEF, _VERNEED = 6, 11, 0x6FFFFFFD, 0x6FFFFFFE
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_MALFORMED = (OSError, ValueError, IndexError, OverflowError, struct.error)


class _Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int
    entries: int


class Elf:
    """Whatever cannot be read is empty, and `readable` is then false."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.machine = self.size = 0
        self.readable = False
        self.cut_short = False  # the linker would refuse it, or die of SIGBUS
        self._sections: list[_Section] = []
        self._tags: list[tuple[int, str]] = []
        with suppress(*_MALFORMED):
            self._read_headers()

    def _read_headers(self) -> None:
        if not Path(self.path).is_file():
            return
        self.size = Path(self.path).stat().st_size
        self.cut_short = self.size < _HEADER.size
        magic, width, order, machine, segments_at, sections_at, segments, sections = _HEADER.unpack(self._read(0, 64))
        if (magic, width, order) != (_MAGIC, 2, 1):
            return
        self.machine = machine
        self.cut_short = segments_at + segments * _SEGMENT.size > self.size or any(
            kind == _PT_LOAD and offset + size > self.size
            for kind, offset, size in _SEGMENT.iter_unpack(self._read(segments_at, segments * _SEGMENT.size))
        )
        self._sections = [_Section(*row) for row in _SECTION.iter_unpack(self._read(sections_at, sections * 64))]
        dynamic = self._section(_DYNAMIC)
        tags = [each for each in struct.iter_unpack("<qQ", dynamic) if each[0] in (_NEEDED, _SONAME, _RPATH, _RUNPATH)]
        self._tags = [(tag, self._string(at)) for tag, at in tags]
        self.readable = bool(dynamic)

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise ValueError("beyond the end of the file")
        with Path(self.path).open("rb", buffering=0) as file:
            file.seek(offset)
            return file.read(size)

    def _section(self, kind: int) -> bytes:
        return next((self._read(each.offset, each.size) for each in self._sections if each.kind == kind), b"")

    @cached_property
    def _strings(self) -> bytes:
        table = self._sections[next((each.link for each in self._sections if each.kind == _DYNAMIC), 0)]
        return self._read(table.offset, table.size)

    def _string(self, at: int) -> str:
        return self._strings[at : self._strings.index(0, at)].decode(errors="replace")

    @property
    def name(self) -> str:
        return next((text for tag, text in self._tags if tag == _SONAME), None) or Path(self.path).name

    @property
    def needed(self) -> list[str]:
        return [text for tag, text in self._tags if tag == _NEEDED]

    @cached_property
    def runpath(self) -> list[str]:
        return self._folders(_RUNPATH)

    @cached_property
    def rpath(self) -> list[str]:
        return [] if self.runpath else self._folders(_RPATH)

    def _folders(self, wanted: int) -> list[str]:
        origin = os.fspath(Path(self.path).parent)
        lists = (text.replace("${ORIGIN}", "$ORIGIN") for tag, text in self._tags if tag == wanted)
        return [folder.replace("$ORIGIN", origin) for text in lists for folder in text.split(":") if folder]

    def _symbols(self, defined: bool) -> list[str]:
        with suppress(*_MALFORMED):
            return [
                self._string(at)
                for at, info, section in _SYMBOL.iter_unpack(self._section(_DYNSYM))
                if (section != 0 if defined else section == 0 and info >> 4 == _STB_GLOBAL)
            ]
        return []

    @cached_property
    def exports(self) -> frozenset[str]:
        return frozenset(self._symbols(defined=True))

    @cached_property
    def imports(self) -> list[str]:
        """The symbols that it cannot load without. A weak one may stay undefined."""
        return self._symbols(defined=False)

    @cached_property
    def versions(self) -> frozenset[str]:
        """The symbol versions that it defines, such as GLIBC_2.28."""
        with suppress(*_MALFORMED):
            data = self._section(_VERDEF)
            names_at = (at + _word(data, at + 12) for at in _chain(data, 0, 16))
            return frozenset(self._string(_word(data, at)) for at in names_at)
        return frozenset()

    @cached_property
    def versions_needed(self) -> list[tuple[str, str]]:
        """Each with the library that has to define it."""
        with suppress(*_MALFORMED):
            data = self._section(_VERNEED)
            return [
                (self._string(_word(data, library + 4)), self._string(_word(data, version + 8)))
                for library in _chain(data, 0, 12)
                for version in _chain(data, library + _word(data, library + 8), 12)
            ]
        return []


def _word(data: bytes, at: int) -> int:
    return int(struct.unpack_from("<I", data, at)[0])


def _chain(data: bytes, at: int, link_at: int) -> Iterator[int]:
    """The offsets of records that each hold the distance to the next."""
    while data:
        yield at
        if not (step := _word(data, at + link_at)):
            return
        at += step
