"""Replaces kernels of torch's operators. That reaches every caller, in every thread, and the backward pass too."""

from __future__ import annotations

import warnings
from typing import Any, Callable

_libraries: list[Any] = []  # a kernel is removed when its library is collected


def find_operator(torch: Any, name: str) -> Any:
    """Returns an aten operator, such as `mm` or `softmax.int`, or None if this release lacks it."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


def replace_kernel(torch: Any, name: str, dispatch_key: str, kernel: Callable[..., Any]) -> None:
    if not _libraries:
        _libraries.append(torch.library.Library("aten", "IMPL"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # "Overriding a previously registered kernel"
        _libraries[0].impl(name, kernel, dispatch_key)


def in_fp32(arguments: tuple[Any, ...], halves: tuple[Any, ...]) -> list[Any]:
    """Returns an operator's arguments, with each tensor of these dtypes in fp32."""
    return [value.float() if getattr(value, "dtype", None) in halves else value for value in arguments]
