"""Runs the scenarios of each subject in one process, since importing transformers takes most of the time."""

import importlib

for subject in ("generations", "real_sizes", "loads", "downloads", "retries"):
    importlib.import_module(subject)
