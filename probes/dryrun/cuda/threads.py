"""Keeps torch to a few threads, since a login node is shared and a toy model gains nothing from more."""

from __future__ import annotations

from typing import Any

from ..patching import on_import, wrap

_MAX_THREADS = 4


@on_import("torch")
def _limit_threads(torch: Any) -> None:
    @wrap(torch, "set_num_threads")
    def set_num_threads(original: Any, count: Any) -> None:
        original(min(count, _MAX_THREADS) if isinstance(count, int) else count)

    if torch.get_num_threads() > _MAX_THREADS:
        torch.set_num_threads(_MAX_THREADS)
