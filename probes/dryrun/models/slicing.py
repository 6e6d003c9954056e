"""Cuts state of the real size down to the toy that the job loads it into: adapters, state dicts and optimizer state.

Only what would fit the real model is cut, so anything else fails as it would in the real job.
"""

from __future__ import annotations

import copy
import os
import zipfile
from pathlib import Path
from typing import Any, Callable, Mapping

from .. import events
from ..patching import call_original, on_import, wrap
from . import hub, registry
from .headers import Shape, placeholders, read_header
from .widths import stands_for

_MAX_READ_BYTES = 2**26  # a larger file is mapped
_HOLLOW = "_envdoctor_hollow"  # marks a tensor whose values were not downloaded


def fit_state(module: Any, state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns the state with the tensors cut that fit the real model, and without the experts that the toy lacks."""
    own = {
        **dict(module.named_buffers(remove_duplicate=False)),
        **dict(module.named_parameters(remove_duplicate=False)),
    }
    fitted: Any = copy.copy(state)
    shapes = registry.real_shapes(module) if registry.widths or registry.real_models(module) else {}
    models = registry.real_models(module)
    for name, tensor in state.items():
        if not hasattr(tensor, "shape"):
            continue
        if name not in own:
            if _is_dropped_expert(name, models):
                del fitted[name]
        elif tensor.shape != own[name].shape and _fits_real(tensor.shape, own[name].shape, shapes.get(name)):
            fitted[name] = _cut(tensor, own[name].shape)
            events.change("weights", "Saved weights of the real size are cut down to the toy's")
        elif tensor.shape == own[name].shape and hasattr(tensor, _HOLLOW) and not own[name].is_meta:
            fitted[name] = own[name].detach()
    return fitted  # type: ignore[no-any-return]


def fit_loader_arguments(given: dict[str, Any], read_file: Callable[[str], Any]) -> None:
    """Fits an adapter, or a `state_dict=`, that goes through transformers' own loader. `given` are its arguments."""
    model, state = given["model"], given.get("state_dict")
    if not any(real.shapes != real.toy_shapes for real in registry.real_models(model).values()):
        return
    if state is None and given.get("expected_keys") and "load_config" in given:
        state = {
            key: value for path in given["checkpoint_files"] for key, value in call_original(read_file, path).items()
        }
    if not state:
        return
    # The loader has yet to rename these, so they are matched by their shapes.
    own = dict(model.named_parameters())
    toy_shapes = {
        (name.split(".")[-1], shape): own[name].shape
        for name, shape in registry.real_shapes(model).items()
        if name in own
    }
    given["state_dict"] = {
        key: _cut(tensor, toy_shapes.get((key.split(".")[-1], tuple(tensor.shape)), tensor.shape))
        for key, tensor in state.items()
    }


def _fits_real(stored: Shape, toy: Shape, real: Shape | None) -> bool:
    if len(stored) != len(toy) or any(size < small for size, small in zip(stored, toy)):
        return False
    if real is not None:
        return tuple(stored) == real
    return all(size == small or stands_for(small, size) for size, small in zip(stored, toy))


def _is_dropped_expert(name: str, models: dict[str, registry.RealModel]) -> bool:
    weights = (
        (real, registry.weight_behind(name[len(prefix) :]))
        for prefix, real in models.items()
        if name.startswith(prefix)
    )
    return any(weight in real.shapes and weight not in real.toy_shapes for real, weight in weights)


def _cut(tensor: Any, shape: Shape) -> Any:
    return tensor if tensor.shape == shape else tensor[tuple(map(slice, shape))].clone()


def _hollow_state(path: Any) -> dict[str, Any] | None:
    """Returns zeros for the tensors of a file that was not downloaded, or None for any other file."""
    if not isinstance(path, (str, os.PathLike)) or not hub.is_hollow(os.fspath(path)):
        return None
    header, name = read_header(os.fspath(path)), Path(path).name
    if header is None:
        raise events.CannotContinue(f"the job reads {name}, and weights are not downloaded")
    events.change("weights", f"The values in {name} are not downloaded")
    state = placeholders(header)
    for tensor in state.values():
        setattr(tensor, _HOLLOW, True)
    return state


@on_import("torch")
def _patch_torch(torch: Any) -> None:
    @wrap(torch.nn.Module, "load_state_dict")
    def load_state_dict(original: Callable[..., Any], module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(state_dict, dict):
            state_dict = fit_state(module, state_dict)
        return original(module, state_dict, *args, **kwargs)

    @wrap(torch, "load")
    def load(original: Callable[..., Any], f: Any, *args: Any, **kwargs: Any) -> Any:
        hollow = _hollow_state(f)
        if hollow is not None:
            return hollow
        is_large = isinstance(f, (str, os.PathLike)) and Path(f).is_file() and Path(f).stat().st_size > _MAX_READ_BYTES
        if is_large and not hub.is_written_by_job(os.fspath(f)) and zipfile.is_zipfile(f):
            f, kwargs = os.fspath(f), {**kwargs, "mmap": True}
        return original(f, *args, **kwargs)

    @wrap(torch.optim.Optimizer, "load_state_dict")
    def load_optimizer(original: Callable[..., Any], optimizer: Any, state_dict: Any) -> Any:
        return original(optimizer, _fit_optimizer_state(optimizer, state_dict))


@on_import("bitsandbytes.optim.optimizer")
def _patch_bitsandbytes(library: Any) -> None:
    @wrap(library.Optimizer8bit, "load_state_dict")
    def load_optimizer(original: Callable[..., Any], optimizer: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        return original(optimizer, _fit_optimizer_state(optimizer, state_dict), *args, **kwargs)


@on_import("safetensors.torch")
def _patch_safetensors(library: Any) -> None:
    @wrap(library, "load_file")
    def load_file(original: Callable[..., Any], filename: Any, *args: Any, **kwargs: Any) -> Any:
        return _hollow_state(filename) or original(filename, *args, **kwargs)


def _fit_optimizer_state(optimizer: Any, saved: Any) -> Any:
    """Drops the state of each parameter that was larger when it was saved. An optimizer starts such state anew."""
    if not registry.widths or not isinstance(saved, dict) or not {"state", "param_groups"} <= set(saved):
        return saved
    state = dict(saved["state"])
    for group, saved_group in zip(optimizer.param_groups, saved["param_groups"]):
        for parameter, key in zip(group["params"], saved_group["params"]):
            if _is_for_larger(state.get(key), parameter):
                del state[key]
                events.change("weights", "Saved optimizer state of the real size is started anew")
    return {**saved, "state": state}


def _is_for_larger(state: Any, parameter: Any) -> bool:
    if isinstance(state, dict):
        return any(_is_for_larger(value, parameter) for value in state.values())
    shape: Shape = getattr(state, "shape", ())
    if len(shape) == parameter.ndim:
        return any(size > own for size, own in zip(shape, parameter.shape))
    return len(shape) == 1 and shape[0] > max(parameter.shape, default=1)  # a factored moment
