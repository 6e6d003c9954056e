"""Reloads what a Trainer saved, and checks it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from ..worker.trial import expect
from .training import relative_error


def load_saved_adapter(base: Any, folder: Path) -> Any:
    """Returns the base model with the folder's adapter. Fails the probe if the adapter is missing or empty."""
    import peft

    has_config = (folder / "adapter_config.json").exists()
    expect(has_config, "adapter-config-missing", "the checkpoint has no adapter_config.json")
    has_tensors = any(map(_holds_tensors, folder.glob("adapter_model.*")))
    expect(has_tensors, "adapter-empty", "the checkpoint's adapter is empty")
    return peft.PeftModel.from_pretrained(base, str(folder))


def _holds_tensors(path: Path) -> bool:
    if path.suffix == ".bin":
        return bool(torch.load(path, map_location="cpu"))
    from safetensors.torch import load_file

    return bool(load_file(str(path)))


def expect_same_outputs(reloaded: Any, trained: Any, untrained: Any, *, exact: bool) -> None:
    """Asserts that the reloaded logits are the trained ones within rounding, and far from the untrained ones."""
    error = relative_error(reloaded, trained)
    bound = min(1e-4 if exact else 0.05, relative_error(untrained, trained) / 2)
    expect(error < bound, "reloading-changes-outputs", f"the reloaded model's outputs differ by {error:.2%}")
