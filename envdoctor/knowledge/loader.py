"""Finds and loads rule files: the shipped ones and a site's own."""

import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from envdoctor.knowledge.cache import NO_CACHE, Cache
from envdoctor.knowledge.files import read_text
from envdoctor.knowledge.probes import probe_specs
from envdoctor.knowledge.rule import Rule, Rules
from envdoctor.knowledge.shipped import shipped_folder
from envdoctor.knowledge.validation import validate
from envdoctor.model.errors import EnvdoctorError


def load_rules(site_folders: Iterable[str] = (), cache: Cache = NO_CACHE) -> Rules:
    """Every rule, by id. A site's rule replaces a shipped one of the same id."""
    root = shipped_folder("rules")
    rules = cache.remembered("rules", root, Rules, lambda: _load_shipped(root))
    for folder in site_folders:
        rules |= load_folder(folder)
    return rules


def _load_shipped(root: Path) -> tuple[Rules, list[Path]]:
    files = sorted(path for path in root.glob("*/*.toml") if path.parent.name != "data")
    rules = {path.stem: _parse(path, path.read_text(encoding="utf-8")) for path in files}
    return rules, [root, *{path.parent for path in files}, *files]


def load_folder(folder: str) -> Rules:
    if not Path(folder).is_dir():
        raise EnvdoctorError(f"{folder} is not a folder of rules")
    tables = shipped_folder("rules").resolve() / "data"
    rules: Rules = {}
    for path in sorted(Path(folder).rglob("*.[tT][oO][mM][lL]")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if hidden or path.resolve().parent == tables:
            continue
        if path.stem in rules:
            raise EnvdoctorError(f"{path}: another file in {folder} already has the id {path.stem!r}")
        rules[path.stem] = _parse(path, read_text(str(path)))
    return rules


def _parse(path: Path, text: str) -> Rule:
    try:
        if not re.fullmatch(r"\w[\w.-]*", path.stem):
            raise EnvdoctorError("a file's name is its rule's id: use letters, digits, dots and hyphens")
        rule = msgspec.toml.decode(text, type=Rule)
        validate(rule, probe_specs())
    except (EnvdoctorError, msgspec.DecodeError, msgspec.ValidationError, RecursionError) as error:
        raise EnvdoctorError(f"{path}: {str(error).replace('`$.', '`')}") from None
    return rule
