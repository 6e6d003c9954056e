"""Measured environments, kept one a line in a JSON Lines file."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec


class Row(msgspec.Struct, frozen=True):
    """One combination of packages, and what its fine-tune did."""

    id: str
    python: str
    packages: dict[str, str]
    works: bool
    stage: str
    log: str

    @property
    def outcome(self) -> str:
        return "works" if self.works else f"fails at {self.stage}: {self.log.strip().rpartition(chr(10))[2][:200]}"

    def describe(self, names: list[str]) -> str:
        versions = " ".join(f"{name}=={self.packages[name]}" for name in names if name in self.packages)
        return f"{self.id} {versions} {self.outcome}"


def row_id(packages: Mapping[str, str], script: str) -> str:
    return "env-" + hashlib.sha256(repr((sorted(packages.items()), script)).encode()).hexdigest()[:8]


def read_rows(path: Path) -> list[Row]:
    return msgspec.json.Decoder(Row).decode_lines(path.read_bytes())


def append_row(path: Path, row: Row) -> None:
    with path.open("ab") as file:
        file.write(msgspec.json.encode(row) + b"\n")
