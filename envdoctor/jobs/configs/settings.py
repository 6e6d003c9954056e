"""Building and layering flat tables of settings."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from envdoctor.model.setup import Entries, Entry

LONGEST_PATH = 200  # characters. No setting lies below a longer one, which each of its keys would repeat.


def flattened(key: str, entry: Entry) -> Entries:
    """The entry and, by dotted path, all that is nested in it."""
    entries = {key: entry}
    if isinstance(entry.value, dict) and len(key) <= LONGEST_PATH:
        for inner, value in entry.value.items():
            entries |= flattened(f"{key}.{inner}", replace(entry, value=value))
    return entries


def entries_of(values: Mapping[str, Any], source: str) -> Entries:
    return {key: Entry(value, source) for key, value in values.items()}


def below(entries: Entries, key: str) -> Entries:
    """The settings nested in one."""
    return {path.removeprefix(f"{key}."): entry for path, entry in entries.items() if path.startswith(f"{key}.")}


def layered(*weakest_first: Entries) -> Entries:
    return {key: replace(entry, rank=rank) for rank, each in enumerate(weakest_first) for key, entry in each.items()}
