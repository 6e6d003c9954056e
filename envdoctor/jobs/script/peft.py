"""Whether a script adds adapters to its model, and of which kind."""

import ast
import re

from envdoctor.frameworks import FRAMEWORKS
from envdoctor.frameworks.shared.framework import ScriptApi
from envdoctor.jobs.script.collector import Gatherer
from envdoctor.jobs.script.effects import turns_checkpointing_on
from envdoctor.jobs.script.syntax import MORE, Call
from envdoctor.model.job import OTHER
from envdoctor.model.settings import UNKNOWN

_PEFT_CONFIGS = {
    "LoraConfig": "lora",
    "PrefixTuningConfig": "prefix",
    "PromptTuningConfig": "prompt",
    "IA3Config": "ia3",
}
_OTHER_CONFIG = re.compile(r"peft\.(?:\w+\.)*(?!Peft|LoftQ|Eva|Corda|LoraRuntime|LoraGA|Arrow)\w+Config")
_APPLIERS = ("get_peft_model", "add_adapter", "inject_adapter_in_model", "PeftModel", "LoraModel")
_OTHER_SIGNS = (*_APPLIERS, "get_peft_config", "load_adapter")


def read_peft(script: Gatherer, trainer: Call | None) -> bool:
    """False if the script has no adapter's config."""
    given = script.source.keywords(trainer.node) if trainer else {}
    handed = script.source.resolve(given["peft_config"]) if "peft_config" in given else None
    if handed and script.source.value(handed) is None:
        handed = None
    handed_call = script.calls_by_node.get(handed) if handed else None
    configs = [handed_call] if handed_call and _is_config(handed_call) else script.alternatives(_is_config)
    helper = script.first(lambda call: call.name == "get_peft_config" and call.path.startswith("trl."))
    if configs:
        _read_configs(script, configs, handed, switched_off="peft_config" in given and not handed)
    elif helper and helper is handed_call:
        script.accept(("use_peft", "lora_r", "use_dora"))
    elif handed or MORE in given or script.first(lambda call: call.name in _OTHER_SIGNS or "PeftModel" in call.path):
        script.leave_open(("use_peft",))
    return bool(configs)


def _is_config(call: Call) -> bool:
    return call.name in _PEFT_CONFIGS or bool(_OTHER_CONFIG.fullmatch(call.path) or _adapter_api(call))


def _adapter_api(call: Call) -> ScriptApi | None:
    """The API of the framework whose own way of adding LoRA this call is."""
    apis = (framework.script_api for framework in FRAMEWORKS if framework.script_api)
    return next((api for api in apis if re.fullmatch(api.adapter, call.path)), None)


def _read_configs(script: Gatherer, configs: list[Call], handed: ast.expr | None, *, switched_off: bool) -> None:
    first = configs[0]
    appliers = [call for call in script.source.calls if call.name in _APPLIERS]
    applied = isinstance(handed, ast.Call) or any(not call.conditional for call in appliers)
    # Whichever branch built the config, a call that always runs needs one.
    needed = any(not call.conditional for call in appliers)
    may_be_skipped = first.conditional or isinstance(handed, ast.IfExp) or (not applied and (appliers or switched_off))
    assumed = not applied or script.is_foreign(first.path)
    methods = {_PEFT_CONFIGS.get(call.name, OTHER if call.name.endswith("Config") else "lora") for call in configs}
    script.put("use_peft", UNKNOWN if may_be_skipped and not needed else True, first.node, assumed=assumed)
    script.put("peft_method", methods.pop() if len(methods) == 1 else UNKNOWN, first.node, assumed=assumed)
    script.take(configs, ("r", "use_dora"), (), assumed=assumed)
    if "r" in script.settings:
        script.settings["lora_r"] = script.settings.pop("r")
    if api := _adapter_api(first):
        turns_checkpointing_on(script, first, by_default=api.adapter_checkpoints(first.path))
