"""Calls in a script that amount to a setting, such as `model.half()`."""

import re
from typing import Any

from envdoctor.model.setup import UNKNOWN, Entry
from envdoctor.read.script_gatherer import Gatherer
from envdoctor.read.script_model import freezes, upcasts
from envdoctor.read.syntax import MORE, Call, Source

_WRAPPERS = {"FullyShardedDataParallel": "fsdp", "fully_shard": "fsdp2"}
_CASTS = {"half": "fp16", "bfloat16": "bf16", "float": "fp32"}


def turns_checkpointing_on(script: Gatherer, call: Call, key: str = "@checkpointing") -> None:
    given = script.source.keywords(call.node)
    switch = given.get("use_gradient_checkpointing")
    value = script.source.value(switch) if switch else UNKNOWN if MORE in given else True
    if value and script.entries.get(key, Entry(None, "")).value is not True:
        script.put(key, UNKNOWN if call.conditional or value is UNKNOWN else True, call.node)
    if "gradient_checkpointing_kwargs" in given:
        script.put("gradient_checkpointing_kwargs", script.source.value(given["gradient_checkpointing_kwargs"]))


def read_other_calls(script: Gatherer) -> None:
    for key, happens in (("@upcasts", upcasts), ("@freezes", freezes)):
        if happens(script.source):
            script.put(key, True)
    for call in script.source.calls:
        if re.fullmatch(r"prepare_model_for_(kbit|int8)_training", call.name):
            script.entries.setdefault("@kbit", Entry(False, script.source.name))  # true: it asks for checkpointing
            turns_checkpointing_on(script, call, "@kbit")
        elif re.fullmatch(r"(gradient|activation)_checkpointing_enable", call.name):
            turns_checkpointing_on(script, call)
        elif seen := _effect_of(script.source, call, script.model):
            script.put(seen[0], UNKNOWN if call.conditional else seen[1], call.node)


def _effect_of(source: Source, call: Call, model: str) -> tuple[str, Any] | None:
    """The setting and its value. `model` is the name of the one that is trained."""
    receiver = call.path.rpartition(".")[0]
    given = source.keywords(call.node)
    if call.name == "train" and "trainer" in receiver.lower() and (call.node.args or given):
        return "resume_from_checkpoint", source.argument(call, "resume_from_checkpoint")
    if call.name == "evaluate" and "trainer" in receiver.lower():
        return "@evaluates", True
    if receiver == model and call.name in _CASTS:
        return "dtype", _CASTS[call.name]
    if receiver == model and call.name == "to" and "float" in str(dtype := source.argument(call, "dtype")):
        return "dtype", dtype
    if call.name == "Accelerator" and "mixed_precision" in given:
        return "mixed_precision", source.value(given["mixed_precision"])
    if call.name == "from_pretrained" and "Tokenizer" in receiver:
        return "tokenizer_type", receiver.rpartition(".")[2]
    if call.name in _WRAPPERS:
        return "@distributed", _WRAPPERS[call.name]
    return {"torch.compile": ("torch_compile", True), "deepspeed.initialize": ("@distributed", "deepspeed")}.get(
        call.path
    )
