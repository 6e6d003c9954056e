"""What an optimizer keeps for each trained parameter, from its name in Trainer or DeepSpeed, or from its class."""

import re

from msgspec import Struct

# The first part of a name that matches decides. Factored and low-rank state is too small to count.
_MOMENTS = {
    "galore": 0,
    "apollo": 0,
    "badam": 0,
    "adafactor": 0,
    "adammini": 1,
    "ademamix": 3,
    "adam": 2,
    "lamb": 2,
    "lion": 1,
    "muon": 1,
    "rmsprop": 1,
    "adagrad": 1,
}
_MOMENT_BYTES = {"4bit": 0.5, "8bit": 1, "fp8": 1, "32bit": 4, "paged": 4, "anyprecision": 2}


class Optimizer(Struct, frozen=True):
    moments: int
    moment_bytes: float | None  # None: as wide as the parameters that it updates
    paged: bool  # its state moves to the host when the GPU is full
    keeps_gradients: bool  # some update each layer as soon as its gradient exists


def optimizer_named(name: str) -> Optimizer:
    """A name that says nothing is taken to keep no state, like SGD."""
    word = re.sub("[^a-z0-9]", "", name.lower())
    return Optimizer(
        moments=next((count for part, count in _MOMENTS.items() if part in word), 0),
        moment_bytes=next((size for part, size in _MOMENT_BYTES.items() if part in word), None),
        paged="paged" in word,
        keeps_gradients=not any(part in word for part in ("lomo", "layerwise", "badam")),
    )
