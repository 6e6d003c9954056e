"""A script's own flags, such as --q_lora: their names tell what they are about, but not what they do."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from envdoctor.frameworks.builder import Statement, word
from envdoctor.model.setup import UNKNOWN

_ABOUT = {
    "quantization": re.compile(
        r"quant(?!ile|ity)|q_?lora|[48k]_?bit|(\b|_)(int[48]|nf4|w?bits|gptq|awq|hqq|bnb)(\b|_)"
    ),
    "peft": re.compile(r"(\b|_)((q|ada|long|rs)?lora|dora|peft|adapters?|freeze)(\b|_)"),
}
# These tune a method without turning it on, or are about the optimizer.
_DETAILS = re.compile(
    r"bnb_4bit_|(double|nested)_quant|quant_(type|storage)|adam|optim|rslora"
    r"|lora_(r|rank|alpha|dropout|bias|target\w*|task_type|modules_to_save)$"
)
_OFF = ("false", "no", "none", "0")


def doubt_plain_training(said: Statement, understood: Collection[str]) -> None:
    """Where a setting that is not understood mentions quantization or adapters, `none` cannot be relied on."""
    for key, entry in said.entries.items():
        if (
            key in understood
            or key.startswith("@")
            or _DETAILS.search(key)
            or entry.value in (None, "")
            or word(entry) in _OFF
        ):
            continue
        for fact, about in _ABOUT.items():
            if about.search(key.lower()) and said.job.facts.get(fact, "none") == "none":
                said.withdraw(fact, replace(entry, value=UNKNOWN))
