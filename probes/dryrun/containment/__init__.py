"""The part of the containment that runs inside the job: its writes, uploads and trackers."""

import importlib

from ..settings import CONTAINMENT

_FOR_FILES = "overlay_gaps" if CONTAINMENT == "overlay" else "redirection"

for _part in (_FOR_FILES, "disk_space", "sockets", "hub", "trackers"):
    importlib.import_module(f"{__name__}.{_part}")
