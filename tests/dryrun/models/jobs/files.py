"""Writes what a job finds on disk: files from before it started."""

import json
import os
import shutil
from pathlib import Path

import torch
from envdoctor_probes.dryrun.models.headers import read_header

TOKENS = torch.arange(4, 12)[None]


def age(folder):
    for path in Path(folder).iterdir():
        os.utime(path, (0, 0))
    return folder


def real_state():
    tensors = read_header("small/model.safetensors").tensors
    return {name: torch.full(stored.shape, 0.5) for name, stored in tensors.items()}


def copy_of_small(folder, *, weights=True, **settings):
    shutil.copytree("small", folder, ignore=None if weights else shutil.ignore_patterns("*.safetensors"))
    config = Path(folder, "config.json")
    config.write_text(json.dumps({**json.loads(config.read_text()), **settings}))
    return folder


def failure_of(function, *args, **kwargs):
    """The exception's text, and whether the hook holds that the real model would raise it too."""
    try:
        function(*args, **kwargs)
    except Exception as error:
        return [f"{type(error).__name__}: {error}", "fails_at_real_size" in vars(error).get("_envdoctor", {})]
    return None
