"""Gives the user's PATH back when uvx has started envdoctor."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path


def step_off_path() -> None:
    """uvx puts envdoctor's throwaway environment first, where it hides the Python of the user and of the job."""
    first, _, rest = os.environ.get("PATH", "").partition(os.pathsep)
    put_first = "UV" in os.environ and Path(first) == Path(sys.executable).parent
    apart = sys.prefix not in (sys.base_prefix, os.environ.get("VIRTUAL_ENV"))
    if put_first and apart and not find_spec("torch"):
        os.environ["PATH"] = rest
