"""Finds the files of a job: those that it names, and those that it reads by default.

Every check loads this module, so it imports no reader. It uses os.path, which unlike pathlib never raises.
"""

import os
from collections.abc import Callable
from pathlib import Path, PurePath

_PARENTS_TRIED = 4


def hugging_face_home() -> str:
    """The folder in which the Hugging Face libraries keep their caches and configs."""
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("HF_HOME", f"{cache}/huggingface"))  # noqa: PTH111


def default_accelerate_config() -> Path:
    """The config that `accelerate launch` reads when it is given none. It may not exist."""
    return Path(hugging_face_home(), "accelerate", "default_config.yaml")


def locate(
    path: str, *, folder: str = "", beside: str = "", exists: Callable[[str], bool] = os.path.isfile
) -> str | None:
    """Find a path that the job names. By default only regular files are found, so never a pipe or a device.

    It is looked for in the job's `folder` and the working directory, and then in the folders around the file
    `beside` that names it, since the job may be started from any of those.
    """
    if "\0" in path or not path:
        return None
    expanded = os.path.expanduser(path)  # noqa: PTH111
    bases = [PurePath(folder), PurePath(), *list(PurePath(beside).parents)[:_PARENTS_TRIED]]
    candidates = (str(base / expanded) for base in bases)
    return next(filter(exists, candidates), None)
