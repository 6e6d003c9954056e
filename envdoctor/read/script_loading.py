"""How a script loads its model: the name, the dtype and the quantization."""

import ast
import re

from envdoctor.model.job import OTHER
from envdoctor.model.setup import UNKNOWN, Entry
from envdoctor.read.script_gatherer import Gatherer, agreed
from envdoctor.read.script_model import loaders_of, trained_model
from envdoctor.read.syntax import MORE, Call

_QUANTIZERS = {"GPTQConfig": "gptq", "AwqConfig": "awq"}
_LOADER_KEYS = ("dtype", "load_in_4bit")  # what could be among arguments that cannot be seen
_LOADER_PASSES = (
    *("dtype", "torch_dtype", "load_in_4bit", "load_in_8bit", "attn_implementation", "use_flash_attention_2"),
    *("device_map", "max_seq_length"),
)


def read_model(script: Gatherer, trainer: Call | None) -> bool:
    loaders = loaders_of(script.source, trainer)
    if isinstance(given_model := trained_model(script.source, trainer), ast.Name):
        script.model = given_model.id
    holders = [call.node for call in loaders]
    if loaders:
        script.take(loaders, _LOADER_PASSES, _LOADER_KEYS)
        script.put("@loads", True)
        named = [script.source.argument(call, "pretrained_model_name_or_path", "model_name") for call in loaders]
        script.put("model_name_or_path", agreed(named), loaders[0].node)
    elif trainer and isinstance(model := script.source.argument(trainer, "model"), str):
        script.put("model_name_or_path", model, trainer.node)
        holders = [trainer.node, *(call.node for call in script.alternatives(script.is_arguments))]
    else:
        script.leave_open(_LOADER_KEYS)
    for holder in holders:
        given = script.source.keywords(holder)
        if "model_init_kwargs" in given:
            given = script.source.keywords(script.source.resolve(given["model_init_kwargs"]))
            script.leave_open(_LOADER_KEYS if MORE in given else ())
            for key in given.keys() & {"load_in_4bit", "load_in_8bit"}:
                script.put(key, script.source.value(given[key]), given[key])
        if "quantization_config" in given:
            _read_quantization(script, script.source.resolve(given["quantization_config"]), len(loaders) > 1)
    if loaders and re.search(r"\bFast\w*Model\.", loaders[0].path):
        _read_unsloth(script, loaders[0])
    return bool(holders)


def _read_quantization(script: Gatherer, config: ast.expr, one_of_several: bool) -> None:
    call = script.calls_by_node.get(config)
    if call and not one_of_several and call.name == "BitsAndBytesConfig":
        script.take([call], ("load_in_4bit", "load_in_8bit", "bnb_4bit_quant_storage"), ("load_in_4bit",))
    elif call and not one_of_several and call.name.endswith("Config"):
        script.put("quantization", _QUANTIZERS.get(call.name, OTHER), config)
    elif script.source.value(config) is not None:
        script.put("load_in_4bit", UNKNOWN, config)


def _read_unsloth(script: Gatherer, loader: Call) -> None:
    given = {key: script.source.value(node) for key, node in script.source.keywords(loader.node).items()}
    script.put("@framework", "unsloth")
    if not any(given.get(key) for key in ("full_finetuning", "load_in_8bit", "load_in_16bit")):
        script.entries.setdefault("load_in_4bit", Entry(True, "unsloth default"))
    if not (given.get("dtype") or given.get("torch_dtype")):
        script.put("dtype", UNKNOWN)  # it picks one to suit the GPU
    script.leave_open(("bf16",))
