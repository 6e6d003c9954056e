"""Reads the calls and assignments in a script that amount to a setting, such as `model.half()`."""

import ast
import re
from typing import Any

from envdoctor.jobs.script.collector import ScriptCollector
from envdoctor.jobs.script.syntax import UNNAMED, UNSEEN, Call, ScriptTree
from envdoctor.model.settings import UNKNOWN, Key, Marker

_SHARDING_WRAPPERS = {"FullyShardedDataParallel": "fsdp", "fully_shard": "fsdp2"}
_CHECKPOINTERS = re.compile(r"(gradient|activation)_checkpointing_enable|enable_gradient_checkpointing")
_QUANTIZERS = re.compile(r"quantize_?|quantize_(model|dynamic)|Linear(4bit|8bitLt|NF4)|replace_with_bnb_linear")
_CASTS = {"half": "fp16", "bfloat16": "bf16", "float": "fp32"}
_UPCASTERS = ("cast_mixed_precision_params", "cast_training_params")
_HOLDS_WEIGHTS = re.compile(r"model|module|layer|param|weight|lora|adapter", re.IGNORECASE)
_FREEZERS = re.compile(r"(^|_)freeze(_|$)")


def read_other_calls(script: ScriptCollector) -> bool:
    """Record what the script does apart from its trainer, loader and adapter.

    Returns whether that shows a training loop of the script's own.
    """
    tree = script.tree
    if _may_upcast(tree):
        script.put(Marker.UPCASTS, True)
    if _may_freeze(tree):
        script.put(Marker.FREEZES, True)
    for call in tree.calls:
        _read_call(script, call)
    if tree.assigned_to("gradient_checkpointing"):
        script.leave_open(Marker.ENABLES_CHECKPOINTING)
    if script.first_call(lambda call: call.name == "gradient_checkpointing_disable"):
        script.put(Marker.ENABLES_CHECKPOINTING, UNKNOWN)
    if script.first_call(lambda call: _starts_ranks_without_nccl(tree, call)):
        script.put("ddp_backend", "gloo")
    _read_tokenizers(script)
    return Marker.USES_ACCELERATOR in script.settings or Marker.DISTRIBUTED in script.settings


def read_checkpointing_call(
    script: ScriptCollector, call: Call, key: Key = Marker.ENABLES_CHECKPOINTING, *, by_default: bool = True
) -> None:
    """Record under `key` that a call turns gradient checkpointing on, unless it is told not to."""
    keywords = script.tree.keywords(call.node)
    if "use_gradient_checkpointing" in keywords:
        turns_on = script.tree.value(keywords["use_gradient_checkpointing"])
    else:
        turns_on = UNKNOWN if UNSEEN in keywords else by_default
    is_on_already = key in script.settings and script.settings[key].value is True
    if turns_on and not is_on_already:
        script.put(key, UNKNOWN if call.conditional or turns_on is UNKNOWN else True, call.node)
    if "gradient_checkpointing_kwargs" in keywords:
        script.put("gradient_checkpointing_kwargs", script.tree.value(keywords["gradient_checkpointing_kwargs"]))


def _read_call(script: ScriptCollector, call: Call) -> None:
    if call.name in ("prepare_model_for_kbit_training", "prepare_model_for_int8_training"):
        script.put_default(Marker.PREPARES_FOR_KBIT, False)
        read_checkpointing_call(script, call, Marker.PREPARES_FOR_KBIT)
    elif _CHECKPOINTERS.fullmatch(call.name):
        read_checkpointing_call(script, call)
    elif call.name in ("apply_activation_checkpointing", "checkpoint_wrapper"):
        script.leave_open(Marker.ENABLES_CHECKPOINTING)
    elif _QUANTIZERS.fullmatch(call.name):
        script.leave_open(Marker.QUANTIZES)
    elif call.name == "Accelerator":
        script.put_arguments([call], ("mixed_precision", "gradient_accumulation_steps"))
        script.put(Marker.USES_ACCELERATOR, True)
    elif call.path == "deepspeed.add_config_arguments":
        script.forward("deepspeed_config")
    elif setting := _equivalent_setting(script, call):
        key, value = setting
        script.put(key, UNKNOWN if call.conditional else value, call.node)


def _equivalent_setting(script: ScriptCollector, call: Call) -> tuple[Key, Any] | None:
    """The key and the value of the one setting that a call amounts to, if there is one."""
    is_on_trainer = "trainer" in call.receiver.lower() or call.receiver == UNNAMED
    # `model.train(True)` is another method, and is hardly ever given a keyword.
    if call.name == "train" and (call.node.keywords or (call.node.args and is_on_trainer)):
        return "resume_from_checkpoint", script.tree.first_argument(call, "resume_from_checkpoint")
    if call.name == "evaluate" and is_on_trainer:
        return Marker.EVALUATES, True
    if call.receiver == script.model_variable:
        if call.name in _CASTS:
            return "dtype", _CASTS[call.name]
        if call.name == "to" and "float" in str(dtype := script.tree.first_argument(call, "dtype")):
            return "dtype", dtype
    if call.name in _SHARDING_WRAPPERS:
        return Marker.DISTRIBUTED, _SHARDING_WRAPPERS[call.name]
    if call.path == "deepspeed.initialize":
        return Marker.DISTRIBUTED, "deepspeed"
    if call.path == "torch.compile":
        return "torch_compile", True
    return None


def _starts_ranks_without_nccl(tree: ScriptTree, call: Call) -> bool:
    return call.name == "init_process_group" and tree.first_argument(call, "backend") in ("gloo", "mpi")


def _read_tokenizers(script: ScriptCollector) -> None:
    """Record the class with which the script loads the tokenizer that lies beside the trained model."""
    model = script.settings.get("model_name_or_path")
    for call in script.tree.calls:
        if call.name == "from_pretrained" and "Tokenizer" in call.receiver_name:
            name = script.tree.first_argument(call, "pretrained_model_name_or_path")
            is_certain = (not model or name == model.value) and not call.conditional
            script.put("tokenizer_type", call.receiver_name if is_certain else UNKNOWN, call.node)


def _may_upcast(tree: ScriptTree) -> bool:
    """Whether some parameters may end up in fp32, whatever the model was loaded in."""
    if any(isinstance(value, ast.Call) for value in tree.assigned_to("data")):  # as in `p.data = p.data.float()`
        return True
    return any(call.name in _UPCASTERS or _casts_weights_to_fp32(tree, call) for call in tree.calls)


def _casts_weights_to_fp32(tree: ScriptTree, call: Call) -> bool:
    if call.name in ("to", "type"):
        casts = any(tree.value(argument) in ("float32", "float") for argument in _all_arguments(tree, call))
    else:
        casts = call.name == "float"
    if not (casts and call.receiver):
        return False
    # Only a module is cast in place, so a cast whose result is dropped, or is put back, may well be of one.
    in_place = call.node in tree.discarded or call.node in tree.origins.get(call.receiver, [])
    return in_place or bool(_HOLDS_WEIGHTS.search(call.receiver))


def _may_freeze(tree: ScriptTree) -> bool:
    """Whether the script may turn off the gradients of some parameters."""
    requires_grad = tree.assigned_to("requires_grad")
    for call in tree.calls:
        if call.name == "requires_grad_":
            requires_grad += _all_arguments(tree, call)
        elif _FREEZERS.search(call.name):
            return True
    return any(tree.value(node) is not True for node in requires_grad)


def _all_arguments(tree: ScriptTree, call: Call) -> list[ast.expr]:
    return [*call.node.args, *tree.keywords(call.node).values()]
