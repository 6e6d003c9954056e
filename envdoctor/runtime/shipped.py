"""Where the files that ship with envdoctor are."""

from importlib import import_module
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

Table = TypeVar("Table")


def shipped_folder(name: Literal["rules", "probes"]) -> Path:
    """These lie beside the package in a checkout and inside it in a wheel; the import system knows which."""
    return Path(import_module(f"envdoctor.{name}").__path__[0])


def shipped_table(name: str, shape: type[Table]) -> Table:
    return msgspec.toml.decode((shipped_folder("rules") / "data" / f"{name}.toml").read_bytes(), type=shape)
