"""Tells whether a `pip install` would find everything in place, and so change nothing."""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_HARMLESS_OPTION = re.compile(r"-q+|-v+|--(quiet|user|system|no-deps|no-cache-dir|no-index|no-build-isolation)")
_LIST_VERSIONS = (
    "import importlib.metadata as m, json;"
    "print(json.dumps([[d.metadata['Name'], d.version] for d in m.distributions()][::-1]))"
)
_SECONDS = 20


def are_satisfied(arguments: Sequence[str], python: str) -> bool:
    """Any doubt gives False: an upgrade, an extra, a URL, a folder or an option that is not known."""
    try:
        wanted = [Requirement(text) for text in _requirements(arguments)]
        if not wanted or any(need.url or need.extras for need in wanted):
            return False
        variables = {name: value for name, value in os.environ.items() if name != "ENVDOCTOR_DRY_RUN"}  # no hook
        listed = subprocess.run(
            [python, "-c", _LIST_VERSIONS], env=variables, capture_output=True, check=True, timeout=_SECONDS
        )
        versions = {canonicalize_name(name or ""): version for name, version in json.loads(listed.stdout)}
        found = [(need, versions.get(canonicalize_name(need.name))) for need in wanted]
        return all(version and need.specifier.contains(version, prereleases=True) for need, version in found)
    except (ValueError, OSError, subprocess.SubprocessError):
        return False


def _requirements(arguments: Sequence[str]) -> Iterator[str]:
    words = iter(arguments)
    for word in words:
        if word in ("-r", "--requirement"):
            lines = Path(next(words, "")).read_text().splitlines()
            yield from filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines))
        elif not _HARMLESS_OPTION.fullmatch(word):
            yield word
