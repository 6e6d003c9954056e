"""Checks that a model loads from disk in 8 bits, keeps its outputs, and trains."""

from .toy.quantized import load_and_train
from .worker.trial import Trial

PROBE = {
    "order": 80,
    "after": ["backward"],
    "uses": "transformers",
    "when": {"job": {"quantization": "8bit"}},
    "quantizes": True,
}


def run(trial: Trial) -> str:
    return load_and_train(trial, "8bit")
