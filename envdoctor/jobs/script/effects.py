"""Calls in a script that amount to a setting, such as `model.half()`."""

import re
from typing import Any

from envdoctor.jobs.script.collector import Gatherer
from envdoctor.jobs.script.model import freezes, upcasts
from envdoctor.jobs.script.syntax import MORE, Call, ScriptTree
from envdoctor.model.settings import UNKNOWN, Key, Marker, Setting
from envdoctor.model.source import Source

_WRAPPERS = {"FullyShardedDataParallel": "fsdp", "fully_shard": "fsdp2"}
_CHECKPOINTERS = re.compile(r"(gradient|activation)_checkpointing_enable|enable_gradient_checkpointing")
_QUANTIZERS = re.compile(r"quantize_?|quantize_(model|dynamic)|Linear(4bit|8bitLt|NF4)|replace_with_bnb_linear")
# Each shows that the script trains, though it has no trainer.
_TELLING = (Marker.USES_ACCELERATOR, Marker.DISTRIBUTED)
_CASTS = {"half": "fp16", "bfloat16": "bf16", "float": "fp32"}


def turns_checkpointing_on(
    script: Gatherer, call: Call, key: Key = Marker.ENABLES_CHECKPOINTING, *, by_default: bool = True
) -> None:
    given = script.source.keywords(call.node)
    switch = given.get("use_gradient_checkpointing")
    value = script.source.value(switch) if switch else UNKNOWN if MORE in given else by_default
    is_on_already = key in script.settings and script.settings[key].value is True
    if value and not is_on_already:
        script.put(key, UNKNOWN if call.conditional or value is UNKNOWN else True, call.node)
    if "gradient_checkpointing_kwargs" in given:
        script.put("gradient_checkpointing_kwargs", script.source.value(given["gradient_checkpointing_kwargs"]))


def read_other_calls(script: Gatherer) -> bool:
    """False if none of them shows how the script trains."""
    for key, happens in ((Marker.UPCASTS, upcasts), (Marker.FREEZES, freezes)):
        if happens(script.source):
            script.put(key, True)
    for call in script.source.calls:
        if re.fullmatch(r"prepare_model_for_(kbit|int8)_training", call.name):
            script.settings.setdefault(Marker.PREPARES_FOR_KBIT, Setting(False, Source("file", script.source.name)))
            turns_checkpointing_on(script, call, Marker.PREPARES_FOR_KBIT)
        elif _CHECKPOINTERS.fullmatch(call.name):
            turns_checkpointing_on(script, call)
        elif call.name in ("apply_activation_checkpointing", "checkpoint_wrapper"):
            script.leave_open((Marker.ENABLES_CHECKPOINTING,))
        elif _QUANTIZERS.fullmatch(call.name):
            script.leave_open((Marker.QUANTIZES,))
        elif call.name == "Accelerator":
            script.take([call], ("mixed_precision", "gradient_accumulation_steps"), ())
            script.put(Marker.USES_ACCELERATOR, True)
        elif call.path == "deepspeed.add_config_arguments":
            script.accept(("deepspeed_config",))
        elif seen := _effect_of(script.source, call, script.model):
            script.put(seen[0], UNKNOWN if call.conditional else seen[1], call.node)
    if script.source.assigned_to("gradient_checkpointing"):
        script.leave_open((Marker.ENABLES_CHECKPOINTING,))
    if script.first(lambda call: call.name == "gradient_checkpointing_disable"):
        script.put(Marker.ENABLES_CHECKPOINTING, UNKNOWN)
    if script.first(lambda call: call.name == "init_process_group" and _is_without_nccl(script.source, call)):
        script.put("ddp_backend", "gloo")
    _read_tokenizers(script)
    return not script.settings.keys().isdisjoint(_TELLING)


def _is_without_nccl(source: ScriptTree, call: Call) -> bool:
    return source.argument(call, "backend") in ("gloo", "mpi")


def _read_tokenizers(script: Gatherer) -> None:
    """Note whether AutoTokenizer is asked for the tokenizer that lies beside the trained model."""
    model = script.settings.get("model_name_or_path")
    for call in script.source.calls:
        owner = call.path.rpartition(".")[0].rpartition(".")[2]
        if call.name == "from_pretrained" and "Tokenizer" in owner:
            name = script.source.argument(call, "pretrained_model_name_or_path")
            of_model = not model or name == model.value
            script.put("tokenizer_type", owner if of_model and not call.conditional else UNKNOWN, call.node)


def _effect_of(source: ScriptTree, call: Call, model: str) -> tuple[Key, Any] | None:
    """The setting and its value. `model` is the name of the one that is trained."""
    receiver = call.path.rpartition(".")[0]
    of_trainer = "trainer" in receiver.lower() or receiver == "?"
    if call.name == "train" and (call.node.keywords or (call.node.args and of_trainer)):
        return "resume_from_checkpoint", source.argument(call, "resume_from_checkpoint")
    if call.name == "evaluate" and of_trainer:
        return Marker.EVALUATES, True
    if receiver == model and call.name in _CASTS:
        return "dtype", _CASTS[call.name]
    if receiver == model and call.name == "to" and "float" in str(dtype := source.argument(call, "dtype")):
        return "dtype", dtype
    if call.name in _WRAPPERS:
        return Marker.DISTRIBUTED, _WRAPPERS[call.name]
    if call.path == "torch.compile":
        return "torch_compile", True
    return (Marker.DISTRIBUTED, "deepspeed") if call.path == "deepspeed.initialize" else None
