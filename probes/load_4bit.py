"""Checks that a model loads from disk in 4 bits, keeps its outputs, and trains."""

from .toy.quantized import load_and_train
from .worker.trial import Trial

PROBE = {
    "order": 70,
    "after": ["backward"],
    "uses": "transformers",
    "when": {"job": {"quantization": "4bit"}},
    "quantizes": True,
}


def run(trial: Trial) -> str:
    return load_and_train(trial, "4bit")
