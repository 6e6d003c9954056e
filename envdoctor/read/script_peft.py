"""Whether a script adds adapters to its model, and of which kind."""

import ast
import re

from envdoctor.model.job import OTHER
from envdoctor.model.setup import UNKNOWN
from envdoctor.read.script_effects import turns_checkpointing_on
from envdoctor.read.script_gatherer import Gatherer
from envdoctor.read.syntax import MORE, Call

_PEFT_CONFIGS = {
    "LoraConfig": "lora",
    "PrefixTuningConfig": "prefix",
    "PromptTuningConfig": "prompt",
    "IA3Config": "ia3",
}
_OTHER_PEFT_SIGNS = ("get_peft_model", "get_peft_config", "add_adapter", "load_adapter", "inject_adapter_in_model")
_LIBRARIES = ("transformers", "trl", "peft", "torch", "accelerate", "unsloth", "bitsandbytes")


def read_peft(script: Gatherer, trainer: Call | None, loaded: bool) -> bool:
    configs = script.alternatives(
        lambda call: (
            call.name in _PEFT_CONFIGS
            or re.fullmatch(r"peft\.(?!Peft|LoftQ|Eva)\w+Config|.*\bFast\w*Model\.get_peft_model", call.path)
        )
    )
    if configs:
        methods = {_PEFT_CONFIGS.get(call.name, OTHER if call.name.endswith("Config") else "lora") for call in configs}
        script.put("use_peft", UNKNOWN if configs[0].conditional else True, configs[0].node)
        script.put("peft_method", methods.pop() if len(methods) == 1 else UNKNOWN, configs[0].node)
        script.take(configs, ("r", "use_dora"), ())
        if "r" in script.entries:
            script.entries["lora_r"] = script.entries.pop("r")
        if configs[0].name == "get_peft_model":
            turns_checkpointing_on(script, configs[0])
    elif not loaded or _may_adapt(script, trainer):
        script.leave_open(("use_peft",))
    return bool(configs)


def _may_adapt(script: Gatherer, trainer: Call | None) -> bool:
    given = script.source.keywords(trainer.node) if trainer else {}
    if MORE in given or ("peft_config" in given and script.source.value(given["peft_config"]) is not None):
        return True
    if script.first(lambda call: call.name in _OTHER_PEFT_SIGNS or "PeftModel" in call.path):
        return True
    # The model passes through a function from another of the user's files.
    foreign = {path for path in script.source.imports.values() if path.partition(".")[0] not in _LIBRARIES}
    rebound = [each for each in script.source.bindings.get(script.model, []) if isinstance(each, ast.Call)]
    return any(script.source.path(each.func) in foreign for each in rebound)
