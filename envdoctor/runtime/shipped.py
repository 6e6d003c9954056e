"""Finds the rules, probes and tables that ship with envdoctor."""

from importlib import import_module
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

Table = TypeVar("Table")


def shipped_folder(name: Literal["rules", "probes"]) -> Path:
    """Returns a shipped folder, which is beside the package in a checkout and inside it in a wheel."""
    return Path(import_module(f"envdoctor.{name}").__path__[0])


def shipped_table(name: str, shape: type[Table]) -> Table:
    """Loads rules/data/NAME.toml as the given type."""
    return msgspec.toml.decode((shipped_folder("rules") / "data" / f"{name}.toml").read_bytes(), type=shape)
