"""Phrases that several kinds of finding about the installed stack share."""

from collections.abc import Sequence

from envdoctor.model.environment import Environment
from envdoctor.model.installs import SearchLocation

_LOCATION_NAMES: dict[SearchLocation | None, str] = {
    "script folder": "the job's folder",
    "PYTHONPATH": "a folder on PYTHONPATH",
    "user site": "the user site-packages",
    "LD_LIBRARY_PATH": "a folder on LD_LIBRARY_PATH",
    "LD_PRELOAD": "LD_PRELOAD",
    "conda": "the conda environment",
    "system": "the system's library folders",
    None: "another folder",
}


def with_version(package: str, environment: Environment) -> str:
    """Returns `peft 0.15.0`, or only the name if the version is unknown."""
    return f"{package} {environment.packages.get(package, '')}".strip()


def location_name(location: SearchLocation | None) -> str:
    """Returns the words that complete "the file is in ..."."""
    return _LOCATION_NAMES[location]


def abridged(shown: Sequence[str], total: int) -> str:
    """Returns `a, b, c and 4 more`, given the first few of `total` items."""
    text = ", ".join(shown)
    return f"{text} and {total - len(shown)} more" if total > len(shown) else text
