"""How the job's processes are started. The keys are the fields of `LaunchSettings` in envdoctor/dryrun/launch/."""

from __future__ import annotations

import json
from typing import Any

from ..settings import SCRATCH

_SETTINGS: dict[str, Any] = json.loads((SCRATCH / "launch.json").read_bytes())

MAX_RANKS: int = _SETTINGS["max_ranks"]
STAND_INS: list[str] = _SETTINGS["stand_ins"]
FIXED_VARIABLES: dict[str, str] = _SETTINGS["fixed"]
FIRST_FOLDERS: dict[str, str] = _SETTINGS["first"]  # by the variable of a search path
ROUTER = FIRST_FOLDERS["PATH"] + "/envdoctor-router"
