"""Does a model load from disk in 8 bits, keep its outputs, and train?"""

from .support.quantized import load_and_train
from .support.trial import Trial

PROBE = {
    "order": 80,
    "after": ["backward"],
    "uses": "transformers",
    "when": {"job": {"quantization": "8bit"}},
    "quantizes": True,
}


def run(trial: Trial) -> str:
    return load_and_train(trial, "8bit")
