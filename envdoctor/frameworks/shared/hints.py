"""Reads hints from a script's own flags, such as --q_lora: a name tells what a flag is about, but not what it does."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.model.settings import UNKNOWN, named

_NAMES_BY_FACT = {
    "quantization": r"quant(?!ile|ity)|q_?lora|[48k]_?bit|(\b|_)(int[48]|nf4|w?bits|gptq|awq|hqq|bnb)(\b|_)",
    "peft": r"(\b|_)((q|ada|long|rs)?lora|dora|peft|adapters?|freeze)(\b|_)",
}
# These tune a method without turning it on, or are about the optimizer.
_TUNING_NAMES = (
    r"bnb_4bit_|(double|nested)_quant|quant_(type|storage)|adam|optim|rslora"
    r"|lora_(r|rank|alpha|dropout|bias|target\w*|task_type|modules_to_save)$"
)
_OFF = ("false", "no", "none", "0")


def doubt_plain_training(builder: JobBuilder, understood: Collection[str]) -> None:
    """Withdraw `quantization=none` or `peft=none` if a setting that is not understood mentions that subject."""
    for key, setting in named(builder.settings).items():
        is_off = setting.value in (None, "") or setting.lower_text in _OFF
        if is_off or key in understood or re.search(_TUNING_NAMES, key):
            continue
        for fact, names in _NAMES_BY_FACT.items():
            if re.search(names, key.lower()) and builder.fact(fact, "none") == "none":
                builder.withdraw(fact, replace(setting, value=UNKNOWN))
