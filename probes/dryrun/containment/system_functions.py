"""Replaces a function of `os` or `io`, also where the standard library has kept a reference to it."""

from __future__ import annotations

import builtins
import functools
import io
import os
import sys
from typing import Any, Callable

_HOLDERS = (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber"))  # until Python 3.10, and in 3.13


class _Replacement:
    """A callable that does not become a method when a class holds it, just as a built-in function does not."""

    def __init__(self, real: Any, replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, real)
        self.__module__ = "io" if real is io.open else "os"
        self._name: str = real.__name__
        self._call = functools.partial(replacement, real)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._name


def replace_function(name: str, replacement: Callable[..., Any], module: Any = os) -> None:
    """The replacement gets the real function before the other arguments."""
    real = getattr(module, name)
    new = _Replacement(real, replacement)
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if real in abilities:
            abilities.add(new)
    holders = [getattr(sys.modules.get(module_name), holder, None) for module_name, holder in _HOLDERS]
    for owner in filter(None, (module, builtins, *holders)):
        if getattr(owner, name, None) is real:
            setattr(owner, name, new)
