"""Builds a model for the hook's own use: as bare shapes, or with random weights."""

from __future__ import annotations

import contextlib
import copy
import inspect
import re
import threading
import warnings
from typing import Any, Callable, Iterator, NamedTuple

from .. import nesting
from . import sizes
from .headers import Shape

_RANDOM_FILLS = frozenset({"normal_", "uniform_", "trunc_normal_", "kaiming_uniform_", "xavier_uniform_"})
_RANDOM_PERIOD = 262_139  # a prime, so that no two rows of a matrix are alike
_TRIAL_TOKENS = 8
_SHAPE_ERROR = re.compile(
    r"shape|size|dimension|divisible|out of (range|bounds)|channels|elements|broadcast", re.IGNORECASE
)


class _State(threading.local):
    is_building = False
    is_laying_out = False


_state = _State()


class LoadsAnotherModel(BaseException):
    """A constructor that was only to be laid out calls from_pretrained."""


class Constructor(NamedTuple):
    """A model's class, and the arguments that follow its config."""

    model_class: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def build(self, config: Any) -> Any:
        config = copy.deepcopy(config)
        sizes.use_plain_attention(config)
        return self.model_class(config, *self.args, **self.kwargs)


class Layout(NamedTuple):
    shapes: dict[str, Shape]
    parameters: int


def is_building() -> bool:
    """Whether the hook, and not the job, is building or running a model."""
    return _state.is_building


def is_laying_out() -> bool:
    return _state.is_laying_out


@contextlib.contextmanager
def as_the_job() -> Iterator[None]:
    """Runs the block as the job's own work, even if a constructor that the hook runs has started it."""
    was_building, _state.is_building = _state.is_building, False
    try:
        yield
    finally:
        _state.is_building = was_building


def lay_out(constructor: Constructor, config: Any) -> Layout:
    """Finds the model's shapes, and allocates no weights."""
    import torch

    def without_values(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if function.__name__ in _RANDOM_FILLS:
            return args[0] if args else kwargs["tensor"]
        if function is torch.linspace:  # constructors read rates of stochastic depth from it
            kwargs = {**kwargs, "device": "cpu"}
        return function(*args, **kwargs)

    _state.is_laying_out = True
    try:
        with _apart_from_the_job(0), torch.device("meta"), _intercepting(without_values):
            return layout_of(constructor.build(config))
    finally:
        _state.is_laying_out = False


def layout_of(model: Any) -> Layout:
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items() if hasattr(tensor, "shape")}
    return Layout(shapes, sum(parameter.numel() for parameter in model.parameters()))


def build_random(constructor: Constructor, config: Any, seed: int, *, halved: bool = False) -> Any:
    """Builds the model with its own initialisation. `halved` builds it in 16 bits."""
    import torch

    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.bfloat16 if halved else torch.float32)
    try:
        with _apart_from_the_job(seed), torch.device("cpu"), _intercepting(_fill_quickly):
            return constructor.build(config).eval()
    finally:
        torch.set_default_dtype(dtype)


def has_clashing_sizes(model: Any) -> bool:
    """Whether a short forward pass fails on a shape. Any other failure says only that the inputs were not its own."""
    import torch

    try:
        with _apart_from_the_job(0), torch.no_grad():
            inputs = trial_inputs(model)
            if inputs:
                model.forward(**inputs)
    except Exception as error:
        return isinstance(error, (RuntimeError, IndexError, AssertionError)) and bool(_SHAPE_ERROR.search(str(error)))
    return False


def trial_inputs(model: Any) -> dict[str, Any]:
    import torch

    config, accepted = model.config, inspect.signature(model.forward).parameters
    tokens = torch.arange(4, 4 + _TRIAL_TOKENS)[None]
    if model.main_input_name == "input_ids" and "MultipleChoice" not in type(model).__name__:
        inputs = {"input_ids": tokens}
    elif model.main_input_name == "pixel_values" and isinstance(getattr(config, "num_channels", None), int):
        side = getattr(config, "image_size", 64)
        if not isinstance(side, int) or hasattr(config, "num_frames"):
            return {}
        inputs = {"pixel_values": torch.zeros(1, config.num_channels, side, side, dtype=model.dtype)}
    elif model.main_input_name == "input_values" and hasattr(config, "conv_dim"):
        inputs = {"input_values": torch.zeros(1, 4000, dtype=model.dtype)}
    else:
        return {}
    if "decoder_input_ids" in accepted:
        inputs["decoder_input_ids"] = tokens
    return inputs


def _fill_quickly(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Repeats a block of random numbers through a large tensor, since drawing them all takes seconds."""
    if function.__name__ not in _RANDOM_FILLS:
        return function(*args, **kwargs)
    tensor = args[0] if args else kwargs["tensor"]
    if tensor.numel() <= _RANDOM_PERIOD or not tensor.is_contiguous():
        return function(*args, **kwargs)
    rows = tensor.detach()[: -(-_RANDOM_PERIOD // tensor[0].numel())]  # whole rows keep the fan-in
    function(rows, *args[1:], **{key: value for key, value in kwargs.items() if key != "tensor"})
    block, *others = tensor.detach().view(-1).split(_RANDOM_PERIOD)
    for other in others:
        other.copy_(block[: len(other)])
    return tensor


def _intercepting(handle: Callable[[Any, Any, dict[str, Any]], Any]) -> Any:
    """Returns a context in which `handle` makes each call of a torch function."""
    from torch.overrides import TorchFunctionMode

    class Interceptor(TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handle(function, args, kwargs or {})

    return Interceptor()


@contextlib.contextmanager
def _apart_from_the_job(seed: int) -> Iterator[None]:
    """Leaves the job's random numbers, warnings and counts of passes as they were."""
    import torch

    was_building, _state.is_building = _state.is_building, True
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(), nesting.nested():
            warnings.simplefilter("ignore")
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        _state.is_building = was_building
