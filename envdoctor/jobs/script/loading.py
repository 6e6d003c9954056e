"""How a script loads its model: the name, the dtype and the quantization."""

import ast
import re

from envdoctor.frameworks import FRAMEWORKS
from envdoctor.frameworks.shared.framework import Framework, LoaderCall, ScriptApi
from envdoctor.jobs.script.collector import Gatherer, agreed, is_known_package
from envdoctor.jobs.script.model import is_traced, loaders_of, trained_model
from envdoctor.jobs.script.syntax import MORE, Call
from envdoctor.jobs.script.trainer import Trainer
from envdoctor.model.job import OTHER
from envdoctor.model.settings import UNKNOWN, Marker, Setting, named
from envdoctor.model.source import Source

_QUANTIZERS = {"GPTQConfig": "gptq", "AwqConfig": "awq"}
_BITS = ("load_in_4bit", "load_in_8bit")
_LOADER_KEYS = ("dtype", "load_in_4bit", "attn_implementation")  # what could be among arguments that cannot be seen
_LOADER_PASSES = ("dtype", "torch_dtype", *_BITS, "attn_implementation", "use_flash_attention_2", "device_map")
_AUTO_LOADER = re.compile(r"(?:transformers\.|peft\.|trl\.)?Auto\w+\.from_pretrained")


def read_model(script: Gatherer, trainer: Trainer | None, arguments: list[Call]) -> bool:
    """False if nothing shows how the trained model is loaded."""
    source, trainer_call = script.source, trainer and trainer.call
    given_model = trained_model(source, trainer_call)
    if isinstance(given_model, ast.Name):
        script.model = given_model.id
    # A diffusion script loads several models, and freezes most of them.
    loaders = [] if "diffusers" in script.packages and not trainer else loaders_of(source, trainer_call)
    by_name = bool(trainer and trainer.library == "trl" and given_model and _is_name(script, given_model))
    if loaders:
        _read_loaders(script, loaders, traced=is_traced(source, trainer_call, loaders))
    elif by_name and trainer and given_model:
        script.put("model_name_or_path", source.value(given_model), given_model)
        _read_init_kwargs(script, [trainer.call, *arguments])
    else:
        script.leave_open((*_LOADER_KEYS, "model_name_or_path"))
    if not (loaders or by_name) or _may_be_changed_elsewhere(script, loaders, trainer_call):
        script.leave_open(
            ("use_peft", Marker.ENABLES_CHECKPOINTING, Marker.RECASTS, Marker.QUANTIZES, "attn_implementation")
        )
    _note_look_up(script, loaders, by_name)
    return bool(loaders or by_name)


def _is_name(script: Gatherer, model: ast.expr) -> bool:
    """Is TRL's trainer given a model's name, which it then loads itself?"""
    resolved = script.source.resolve(model)
    is_option = isinstance(resolved, ast.Attribute) and script.source.path(resolved.value) in script.options.namespaces
    return is_option or isinstance(script.source.value(model), str)


def _read_loaders(script: Gatherer, loaders: list[Call], *, traced: bool) -> None:
    source = script.source
    # Other packages' loaders take the same keywords and do other things with them. One in a branch may not run.
    foreign = any(map(script.is_foreign, script.bases(loaders[0].path.rpartition(".")[0])))
    assumed = foreign or not traced or (len(loaders) == 1 and loaders[0].conditional)
    script.take(loaders, (*_LOADER_PASSES, "max_seq_length"), _LOADER_KEYS, assumed=assumed)
    script.put(Marker.LOADS_MODEL, True)
    names = [source.argument(call, "pretrained_model_name_or_path", "model_name") for call in loaders]
    script.put("model_name_or_path", agreed(names), loaders[0].node, assumed=not traced)
    if assumed:
        script.leave_open(_LOADER_KEYS)
    configs = [source.keywords(call.node).get("quantization_config") for call in loaders]
    resolved = [config and source.resolve(config) for config in configs]
    if all(config is resolved[0] for config in resolved):
        _read_quantization(script, resolved[0], assumed)
    else:
        script.put("load_in_4bit", UNKNOWN)
    for framework in FRAMEWORKS:
        api = framework.script_api
        is_its_loader = [bool(api and re.fullmatch(api.loader, call.path)) for call in loaders]
        if api and all(is_its_loader) and not assumed:
            _read_framework_loader(script, framework, api, loaders[0])
        elif any(is_its_loader):
            script.put(Marker.FRAMEWORK, UNKNOWN)
            script.leave_open((*_LOADER_KEYS, Marker.ENABLES_CHECKPOINTING))


def _read_init_kwargs(script: Gatherer, holders: list[Call]) -> None:
    """What TRL is told about loading a model that it gets by name."""
    source = script.source
    given = [source.keywords(call.node) for call in holders]
    tables = source.assigned_to("model_init_kwargs")
    tables = tables or [each["model_init_kwargs"] for each in given if "model_init_kwargs" in each]
    tables_given = [source.keywords(source.resolve(table)) for table in tables]
    for key in [key for key in named(script.settings) if key.partition(".")[0] == "model_init_kwargs"]:
        del script.settings[key]
    if len(tables_given) > 1 or any(MORE in each for each in (*given, *tables_given)):
        script.leave_open(_LOADER_KEYS)
    init_kwargs = tables_given[0] if len(tables_given) == 1 else {}
    for key in _LOADER_PASSES:
        if key in init_kwargs:
            script.put(key, source.value(init_kwargs[key]), init_kwargs[key])
    if config := init_kwargs.get("quantization_config") or given[0].get("quantization_config"):
        _read_quantization(script, source.resolve(config), assumed=False)


def _is_trl_helper(script: Gatherer, config: ast.expr) -> bool:
    call = script.calls_by_node.get(config)
    return bool(call and call.name == "get_quantization_config" and call.path.startswith("trl."))


def _read_quantization(script: Gatherer, config: ast.expr | None, assumed: bool) -> None:
    if config is None or script.source.value(config) is None:
        return
    call = script.calls_by_node.get(config)
    # TRL's scripts put the helper's result into their keywords only if there is one.
    helped = script.first(lambda each: _is_trl_helper(script, each.node) and not each.conditional)
    if _is_trl_helper(script, config) or (helped and isinstance(config, ast.Subscript)):
        script.accept((*_BITS, "bnb_4bit_quant_storage"))
    elif call and call.name == "BitsAndBytesConfig":
        assumed = assumed or script.is_foreign(call.path)
        script.take([call], (*_BITS, "bnb_4bit_quant_storage"), ("load_in_4bit",), assumed=assumed)
    elif call and call.name.endswith("Config"):
        script.put("quantization", _QUANTIZERS.get(call.name, OTHER), config, assumed=assumed)
    else:
        script.put("load_in_4bit", UNKNOWN, config)


def _read_framework_loader(script: Gatherer, framework: Framework, api: ScriptApi, loader: Call) -> None:
    keywords = {key: script.source.value(node) for key, node in script.source.keywords(loader.node).items()}
    effects = api.read_loader(LoaderCall(loader.path, keywords, script.settings["model_name_or_path"].value))
    script.put(Marker.FRAMEWORK, framework.name)
    for key, value in effects.stated.items():
        script.put(key, value)
    for key, value in effects.defaults.items():
        script.settings.setdefault(key, Setting(value, Source("default", f"{framework.package} default")))
    script.leave_open(effects.unknown)


def _may_be_changed_elsewhere(script: Gatherer, loaders: list[Call], trainer: Call | None) -> bool:
    """Is the model in the hands of code that was not read, at any time before it has been trained?"""
    source = script.source
    if any(script.is_foreign(base) for call in loaders for base in script.bases(call.path.rpartition(".")[0])):
        return True
    nodes = {call.node for call in loaders}
    holders = {script.model, *(name for name, origins in source.origins.items() if not nodes.isdisjoint(origins))}
    starts = [call.node.lineno for call in source.calls if trainer and call.name == "train"]
    last_line = max(starts, default=None)
    for call in source.calls:
        if last_line and call.node.lineno > last_line:
            break
        given = [*call.node.args, *(keyword.value for keyword in call.node.keywords)]
        takes_model = any(node in nodes or _is_part_of(source.path(node), holders) for node in given)
        if takes_model and any(map(script.is_foreign, script.bases(call.path))):
            return True
    return False


def _is_part_of(path: str, models: set[str]) -> bool:
    root, _, rest = path.partition(".")
    return path in models or (root in models and rest.partition(".")[0] in ("model", "base_model", "transformer"))


def _note_look_up(script: Gatherer, loaders: list[Call], by_name: bool) -> None:
    """Note whether the model's type has to be one that transformers itself has."""
    by_auto_class = by_name or (bool(loaders) and all(_AUTO_LOADER.fullmatch(call.path) for call in loaders))
    # Any other module may register a type as it is imported.
    registers = script.first(lambda call: call.name == "register") or not all(map(is_known_package, script.packages))
    if registers or not by_auto_class:
        script.put(Marker.REGISTERS_MODEL_TYPES, True)
