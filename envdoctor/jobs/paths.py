"""Finding a file that another file or a command names."""

import os
from collections.abc import Callable
from pathlib import PurePath

_PARENTS_TRIED = 4


def hugging_face_home() -> str:
    home = os.environ.get("HF_HOME", f"{os.environ.get('XDG_CACHE_HOME', '~/.cache')}/huggingface")
    return os.path.expanduser(home)  # noqa: PTH111 - never raises


def locate(
    path: str, *, folder: str = "", beside: str = "", exists: Callable[[str], bool] = os.path.isfile
) -> str | None:
    """Where the job would look first, then around the file that names it: the job may start in a folder above.

    Only regular files are found, so nothing that is named can be a pipe or a device. os.path never raises.
    """
    if "\0" in path or not path:
        return None
    expanded = os.path.expanduser(path)  # noqa: PTH111
    bases = [PurePath(folder), PurePath(), *list(PurePath(beside).parents)[:_PARENTS_TRIED]]
    return next((str(base / expanded) for base in bases if exists(str(base / expanded))), None)
