"""Did a log come from the interpreter that envdoctor inspects by default?"""

import os
from collections.abc import Sequence

from envdoctor.installed.interpreter.find import describe, find_interpreter
from envdoctor.model.errors import EnvdoctorError


def default_if_it_owns(site_folders: Sequence[str], deadline: float) -> str | None:
    """The default interpreter, if the traceback's libraries are on its path. No other is ever started."""
    folders = set(map(_comparable, site_folders))
    if not folders or not all(os.path.isabs(each) and os.path.isdir(each) for each in folders):  # noqa: PTH112, PTH117
        return None
    executable = find_interpreter(None)
    try:
        path = describe(executable, deadline).path
    except EnvdoctorError:
        return None
    return executable if folders <= set(map(_comparable, path)) else None


def _comparable(folder: str) -> str:
    return os.path.normcase(os.path.normpath(folder))
