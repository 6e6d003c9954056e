"""Prepares the command and the variables of a dry run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from envdoctor.runtime.shipped import shipped_folder


class PreparedCommand(NamedTuple):
    """What to start."""

    words: list[str]
    variables: dict[str, str]


def prepare_command(words: Sequence[str], scratch: Path, interpreter: str | None) -> PreparedCommand:
    """Returns the command with the hook on its path. `interpreter` is the one that was checked, if that is known."""
    startup = str(shipped_folder("probes") / "dryrun" / "startup")
    variables = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "ENVDOCTOR_DRY_RUN": str(scratch),
        "ENVDOCTOR_DRY_RUN_FOLDER": str(Path.cwd()),
    }
    return PreparedCommand(list(words), variables)
