"""Reads what the dynamic linker needs from a 64-bit little-endian ELF file.

envdoctor has two ELF readers. This one is for symbols and dependencies: pyelftools builds an object for each symbol,
which takes seconds for libtorch, and this takes milliseconds. It reads nothing else. torch_build.py needs one section
by its name, and no symbols, so it leaves that to pyelftools.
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
_ELFCLASS64, _ELFDATA2LSB = 2, 1
_PT_LOAD, _STB_GLOBAL, _SHN_UNDEF = 1, 1, 0
_DYNAMIC, _DYNSYM, _VERDEF, _VERNEED = 6, 11, 0x6FFFFFFD, 0x6FFFFFFE
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_MALFORMED = (OSError, ValueError, IndexError, OverflowError, struct.error)


class _Section(NamedTuple):
    """The fields of a section header that are used."""

    kind: int
    offset: int
    size: int
    link: int
    entries: int


class Elf:
    """A shared library or executable. Whatever cannot be read of it is empty, and `readable` is then false."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.machine = self.size = 0
        self.readable = False
        self.truncated = False  # the linker would refuse it, or die of SIGBUS
        self._sections: list[_Section] = []
        self._tags: list[tuple[int, str]] = []
        with suppress(*_MALFORMED):
            self._read_headers()

    def _read_headers(self) -> None:
        if not Path(self.path).is_file():
            return
        self.size = Path(self.path).stat().st_size
        self.truncated = self.size < _HEADER.size
        header = self._read(0, _HEADER.size)
        magic, width, order, machine, segments_at, sections_at, segments, sections = _HEADER.unpack(header)
        if (magic, width, order) != (_MAGIC, _ELFCLASS64, _ELFDATA2LSB):
            return
        self.machine = machine
        self.truncated = segments_at + segments * _SEGMENT.size > self.size or any(
            kind == _PT_LOAD and offset + size > self.size
            for kind, offset, size in _SEGMENT.iter_unpack(self._read(segments_at, segments * _SEGMENT.size))
        )
        section_table = self._read(sections_at, sections * _SECTION.size)
        self._sections = [_Section(*row) for row in _SECTION.iter_unpack(section_table)]
        dynamic = self._section(_DYNAMIC)
        tags = struct.iter_unpack("<qQ", dynamic)
        self._tags = [(tag, self._string(at)) for tag, at in tags if tag in (_NEEDED, _SONAME, _RPATH, _RUNPATH)]
        self.readable = bool(dynamic)

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise ValueError("beyond the end of the file")
        with Path(self.path).open("rb", buffering=0) as file:
            file.seek(offset)
            return file.read(size)

    def _section(self, kind: int) -> bytes:
        for section in self._sections:
            if section.kind == kind:
                return self._read(section.offset, section.size)
        return b""

    @cached_property
    def _strings(self) -> bytes:
        table = self._sections[next((section.link for section in self._sections if section.kind == _DYNAMIC), 0)]
        return self._read(table.offset, table.size)

    def _string(self, at: int) -> str:
        return self._strings[at : self._strings.index(0, at)].decode(errors="replace")

    @property
    def name(self) -> str:
        """Its soname, or else the name of its file."""
        return next((text for tag, text in self._tags if tag == _SONAME), None) or Path(self.path).name

    @property
    def needed(self) -> list[str]:
        """The names of the libraries that it links to."""
        return [text for tag, text in self._tags if tag == _NEEDED]

    @cached_property
    def runpath(self) -> list[str]:
        return self._search_path(_RUNPATH)

    @cached_property
    def rpath(self) -> list[str]:
        """The folders of its RPATH, which the linker ignores if there is a RUNPATH."""
        return [] if self.runpath else self._search_path(_RPATH)

    def _search_path(self, wanted: int) -> list[str]:
        origin = os.fspath(Path(self.path).parent)
        lists = (text.replace("${ORIGIN}", "$ORIGIN") for tag, text in self._tags if tag == wanted)
        return [folder.replace("$ORIGIN", origin) for text in lists for folder in text.split(":") if folder]

    def _symbols(self, *, defined: bool) -> list[str]:
        """Returns the names of the defined dynamic symbols, or else of the undefined ones that are global."""
        with suppress(*_MALFORMED):
            rows = _SYMBOL.iter_unpack(self._section(_DYNSYM))
            if defined:
                return [self._string(at) for at, _, section in rows if section != _SHN_UNDEF]
            return [
                self._string(at) for at, info, section in rows if section == _SHN_UNDEF and info >> 4 == _STB_GLOBAL
            ]
        return []

    @cached_property
    def exports(self) -> frozenset[str]:
        """The symbols that it defines."""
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
            # In Elf64_Verdef, vd_aux is at byte 12 and vd_next at 16. Elf64_Verdaux starts with the name.
            names_at = (at + _uint32(data, at + 12) for at in _linked_offsets(data, 0, 16))
            return frozenset(self._string(_uint32(data, at)) for at in names_at)
        return frozenset()

    @cached_property
    def versions_needed(self) -> list[tuple[str, str]]:
        """Pairs of a library's name and a symbol version that the library has to define."""
        with suppress(*_MALFORMED):
            data = self._section(_VERNEED)
            # In Elf64_Verneed, vn_file is at byte 4 and vn_aux at 8. In Elf64_Vernaux, vna_name is at 8.
            # Both have the distance to the next record at 12.
            return [
                (self._string(_uint32(data, library + 4)), self._string(_uint32(data, version + 8)))
                for library in _linked_offsets(data, 0, 12)
                for version in _linked_offsets(data, library + _uint32(data, library + 8), 12)
            ]
        return []


def _uint32(data: bytes, at: int) -> int:
    return int(struct.unpack_from("<I", data, at)[0])


def _linked_offsets(data: bytes, at: int, link_at: int) -> Iterator[int]:
    """Yields the offsets of a chain of records, each of which holds the distance to the next at byte `link_at`."""
    while data:
        yield at
        if not (step := _uint32(data, at + link_at)):
            return
        at += step
