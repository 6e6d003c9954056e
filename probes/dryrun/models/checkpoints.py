"""Makes a toy's checkpoint after the real one's header: the same names, the same gaps and the same misfits."""

from __future__ import annotations

import re
import sys
from typing import Any

from .headers import Shape, StoredTensor
from .toys import Toy

# The names under which checkpoints hold what a model calls otherwise, whatever its architecture.
_OLD_ENDINGS = {
    "gamma": "weight",
    "beta": "bias",
    "weight_g": "parametrizations.weight.original0",
    "weight_v": "parametrizations.weight.original1",
}
_PACKED_WEIGHT = re.compile(r"\.(qweight|weight_packed|W_q|codes)$|_blocks$")


def toy_checkpoint(
    toy: Toy, model: Any, stored: dict[str, StoredTensor], loader: dict[str, Any], *, is_quantized: bool
) -> tuple[dict[str, Any], list[str]]:
    """Returns the state dict to load, and the keys that do not fit the real model.

    `loader` has the arguments of transformers' `_load_pretrained_model`.
    """
    weights, checkpoint, found, misfits = toy.weights(), {}, set(), []
    names = _Names(model, weights, loader)
    for key, tensor in stored.items():
        if is_quantized:  # the packed shape says nothing of the real one
            key = _PACKED_WEIGHT.sub(lambda packed: ".weight" if packed.group().startswith(".") else "", key)
        for name, is_converted in names.of(key):
            real_shape = tensor.shape if is_quantized else toy.real.shapes.get(name, tensor.shape)
            if is_converted:
                checkpoint[name] = weights[name]
            elif tensor.shape == real_shape or len(tensor.shape) != len(real_shape):
                checkpoint[key] = weights[name]
            else:
                checkpoint[key] = _misfit(weights[name], tensor.shape, real_shape)
                misfits.append(key)
                continue
            found.add(name)
    tied = {weights[name].data_ptr() for name in found}
    lacking = frozenset(name for name, weight in weights.items() if weight.data_ptr() not in tied)
    toy.real.missing = lacking - {name for name, _ in model.named_buffers()}
    return checkpoint, misfits


def _misfit(weight: Any, stored: Shape, real: Shape) -> Any:
    """Returns a tensor that fails to fit the toy in the dimensions in which the stored one fails to fit the model."""
    shape = [
        small if size == large else size + (size == small) for small, size, large in zip(weight.shape, stored, real)
    ]
    return weight.new_zeros(()).expand(shape)


class _Names:
    """Finds the model's names for a checkpoint's key, as this release of transformers does."""

    def __init__(self, model: Any, weights: dict[str, Any], loader: dict[str, Any]) -> None:
        self._weights, self._prefix = weights, f"{model.base_model_prefix}."
        self._patterns = loader.get("key_mapping") or {}  # transformers 4
        self._library = sys.modules.get("transformers.core_model_loading")  # transformers 5
        transforms = getattr(loader.get("load_config"), "weight_mapping", None) or []
        self._converters = [entry for entry in transforms if hasattr(entry, "operations")]
        self._renamings = [entry for entry in transforms if not hasattr(entry, "operations")]

    def of(self, key: str) -> list[tuple[str, bool]]:
        """Returns each name that the key fills, and whether it is merged, split or reshaped on the way."""
        renamed, is_converted = self._renamed(key)
        names = [name for name in map(self._in_model, renamed) if name]
        if names:
            return [(name, is_converted) for name in names]
        stem, _, ending = key.rpartition(".")
        name = self._in_model(key) or self._in_model(f"{stem}.{_OLD_ENDINGS.get(ending, ending)}")
        return [(name, False)] if name else []

    def _renamed(self, key: str) -> tuple[list[str], bool]:
        if self._library:
            renamed, source = self._library.rename_source_key(key, self._renamings, self._converters)
            for converter in self._converters:
                if source in converter.source_patterns:
                    targets = converter.target_patterns
                    return [renamed.replace(targets[0], target) for target in targets], True
            return [renamed], False
        for pattern, replacement in self._patterns.items():
            renamed, count = re.subn(pattern, replacement, key)
            if count:
                return [renamed], False
        return [], False

    def _in_model(self, name: str) -> str | None:
        without_prefix = name[len(self._prefix) :] if name.startswith(self._prefix) else name
        return next((found for found in (name, self._prefix + name, without_prefix) if found in self._weights), None)
