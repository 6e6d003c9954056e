"""Finds and loads rule files: the shipped ones and a site's own."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.rule import Rule, Rules
from envdoctor.rulebook.validation import validate
from envdoctor.runtime.cache import NO_CACHE, Cache
from envdoctor.runtime.files import read_text
from envdoctor.runtime.shipped import shipped_folder


def load_rules(site_folders: Iterable[str] = (), cache: Cache = NO_CACHE) -> Rules:
    """Returns every rule, by id. A site's rule replaces a shipped one of the same id."""
    root = shipped_folder("rules")
    rules = cache.get_or_compute("rules", root, Rules, lambda: _load_shipped(root))
    for folder in site_folders:
        rules |= load_folder(folder, cache)
    return rules


def _load_shipped(root: Path) -> tuple[Rules, list[Path]]:
    """Returns the rules, and the files and folders that they were read from."""
    files = sorted(path for path in root.glob("*/*.toml") if path.parent.name != "data")
    rules = {path.stem: replace(_parse(path, path.read_text(encoding="utf-8")), shipped=True) for path in files}
    return rules, [root, *{path.parent for path in files}, *files]


def load_folder(folder: str, cache: Cache = NO_CACHE) -> Rules:
    """Returns the rules in a site's folder and its subfolders, by id. Raises EnvdoctorError for a faulty one."""
    if not os.path.isdir(folder):  # noqa: PTH112 - never raises
        raise EnvdoctorError(f"{folder} is not a folder of rules")
    return cache.get_or_compute("rules", ("site", Path(folder).resolve()), Rules, lambda: _load_site(Path(folder)))


def _load_site(folder: Path) -> tuple[Rules, list[Path]]:
    """Returns the rules, and the files and folders that they were read from."""
    tables = shipped_folder("rules").resolve() / "data"  # TOML files that are not rules
    folders: list[Path] = []
    files: list[Path] = []
    for parent, subfolders, names in os.walk(folder, onerror=_refuse_unreadable):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        folders.append(Path(parent))
        if Path(parent).resolve() != tables:
            files += [Path(parent, name) for name in names if name.lower().endswith(".toml") and name[0] != "."]
    rules: Rules = {}
    for path in sorted(files):
        if path.is_fifo() or path.is_char_device():
            raise EnvdoctorError(f"{path} is not an ordinary file")
        if path.stem in rules:
            raise EnvdoctorError(f"{path}: another file in {folder} already has the id {path.stem!r}")
        rules[path.stem] = _parse(path, read_text(str(path)))
    return rules, [folder.resolve() / path.relative_to(folder) for path in (*folders, *files)]


def _refuse_unreadable(error: OSError) -> None:
    """Stops the load. Rules that were skipped in silence would look like rules that do not apply."""
    raise EnvdoctorError(f"cannot read the rules in {error.filename}: {error.strerror}")


def _parse(path: Path, text: str) -> Rule:
    try:
        if not re.fullmatch(r"\w[\w.-]*", path.stem):
            raise EnvdoctorError(
                "the file's name is the rule's id, so it may have only letters, digits, dots and hyphens"
            )
        rule = msgspec.toml.decode(text, type=Rule)
        validate(rule)
    except (EnvdoctorError, msgspec.DecodeError, ValueError, RecursionError) as error:
        problem = str(error).replace("`$.", "`")  # msgspec starts the path of a key with `$.`
        raise EnvdoctorError(f"{path}: {problem}") from None
    return rule
