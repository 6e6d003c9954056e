"""Does a model load from disk in 4 bits, keep its outputs, and train?"""

from .support.quantized import load_and_train
from .support.trial import Trial

PROBE = {
    "order": 70,
    "after": ["backward"],
    "uses": "transformers",
    "when": {"job": {"quantization": "4bit"}},
    "quantizes": True,
}


def run(trial: Trial) -> str:
    return load_and_train(trial, "4bit")
