"""ms-swift, whose `swift sft`, `swift pt` and `swift rlhf` build the Trainer's arguments from flags or a config.

Releases 2.x spell several settings in another way. Its `megatron` command trains without the Trainer, and is not read.
"""

from typing import Any

from msgspec.structs import replace

from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.frameworks.shared.defaults import Default
from envdoctor.frameworks.shared.flags import script_arguments
from envdoctor.frameworks.shared.framework import (
    OTHER_LAUNCHER,
    UNREADABLE,
    CommandLine,
    Confidence,
    Dialect,
    Framework,
    FrameworkCommand,
    Invocation,
    RehearsalTraits,
)
from envdoctor.frameworks.shared.training_arguments import is_set, read_attention, read_training_arguments
from envdoctor.model.job import OTHER
from envdoctor.model.settings import Key, Marker, Setting, Settings, settings_from, text_in

_VERBS = ("sft", "pt", "rlhf")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
# Each has the spelling of the newest releases first.
_MODEL_KEYS = ("model", "model_id_or_path")
_TUNER_KEYS = ("tuner_type", "train_type", "sft_type")
_DTYPE_KEYS = ("torch_dtype", "dtype")
_DATASET_KEYS = ("dataset", "cached_dataset", "custom_train_dataset_path")
# Other programs have a `train_type` too, but hardly beside one of these.
_OWN_KEYS = ("tuner_type", "sft_type", "rlhf_type", "split_dataset_ratio", "attn_impl", "model_author", "quant_bits")
_MEGATRON_KEYS = ("micro_batch_size", "global_batch_size", "tensor_model_parallel_size", "expert_model_parallel_size")
_COPIED: dict[str, Key | tuple[Key, ...]] = {
    "model": _MODEL_KEYS,
    "optimizer": "optim",
    "sequence_length": "max_length",
    "lora_rank": "lora_rank",
    "quant_storage": "bnb_4bit_quant_storage",
}
_DTYPES = {"bfloat16": "bf16", "bf16": "bf16", "float16": "fp16", "fp16": "fp16", "float32": "fp32", "fp32": "fp32"}
# With one of these, a full fine-tune trains only a part of the weights.
_FREEZING_KEYS = (
    *("freeze_llm", "freeze_parameters", "freeze_parameters_ratio", "freeze_parameters_regex"),
    *("trainable_parameters", "trainable_parameters_regex", "lisa_activated_layers"),
)
_OWN_OPTIMIZER_KEYS = ("optimizer", "use_galore", "lorap_lr_ratio", "lora_lr_ratio")
_RAY_KEYS = ("use_ray", "device_groups")


def _zero(stage: int, *offloaded: str) -> dict[str, Any]:
    """The part of a preset that is not "auto"."""
    return {"zero_optimization": {"stage": stage, **{f"offload_{part}": {"device": "cpu"} for part in offloaded}}}


_DEEPSPEED_PRESETS = {
    **{f"zero{stage}": _zero(stage) for stage in range(4)},
    **{f"default-zero{stage}": _zero(stage) for stage in (2, 3)},
    **dict.fromkeys(("zero2_offload", "zero2-offload"), _zero(2, "optimizer")),
    **dict.fromkeys(("zero3_offload", "zero3-offload"), _zero(3, "optimizer", "param")),
}


def _read_command(line: CommandLine) -> Invocation:
    """Read `swift VERB [CONFIG] [FLAGS]`."""
    verb, *words = line.words
    config = _positional_config(line)
    arguments, positional = script_arguments(words[len(config) :], line.source)
    if "config" in arguments:  # the releases that have --config let the file overrule the other flags
        arguments = {key: replace(setting, assumed=key != "config") for key, setting in arguments.items()}
    # Any other positional word is a further value of a flag, such as a second dataset, and so no config.
    hidden = (word for word in positional if word.startswith("$"))
    launch = _launcher(line)
    if text_in(arguments, "use_ray") not in ("", "false"):
        launch = Invocation(launcher=OTHER_LAUNCHER)
    arguments[Marker.TRAINER] = Setting(verb, line.source)
    return replace(launch, arguments=arguments, positional=(*config, *hidden))


def _read_megatron_command(line: CommandLine) -> Invocation:
    launch = _launcher(line)
    return replace(launch if launch.flags else Invocation(launcher=OTHER_LAUNCHER), understood=False)


def _positional_config(line: CommandLine) -> list[str]:
    """The config, which can only be the first word after the verb. Empty if there is none."""
    return [word for word in line.words[1:2] if word.endswith(_CONFIG_SUFFIXES) and not word.startswith("-")]


def _launcher(line: CommandLine) -> Invocation:
    """It starts torchrun if NPROC_PER_NODE or NNODES is set, and hands both on."""
    counts = {name.lower(): line.variables[name] for name in ("NPROC_PER_NODE", "NNODES") if name in line.variables}
    if not counts:
        return Invocation(launcher="python")
    # A config's ENV table may set the one that is missing.
    missing = UNREADABLE if _positional_config(line) else "1"
    flags = settings_from({"nproc_per_node": missing, "nnodes": missing, **counts}, line.source)
    return Invocation(launcher="torchrun", flags=flags)


def _recognise_config(config: Settings) -> Confidence:
    keys = config.keys()
    trains = not (keys.isdisjoint(_MODEL_KEYS) or keys.isdisjoint(_DATASET_KEYS))
    if not trains or keys.isdisjoint((*_TUNER_KEYS, "rlhf_type")) or not keys.isdisjoint(_MEGATRON_KEYS):
        return Confidence.NONE
    return Confidence.LIKELY if keys.isdisjoint(_OWN_KEYS) else Confidence.CERTAIN


def _recognise_flags(flags: Settings) -> Confidence:
    """A script that was not read may have copied the flags, and do something else with them."""
    return min(_recognise_config(flags), Confidence.LIKELY)


def _read(builder: JobBuilder) -> None:
    fsdp2 = _take_fsdp2(builder)
    if builder.first("deepspeed_autotp_size") and (deepspeed := builder.first("deepspeed")):
        builder.settings = builder.settings | {"deepspeed": replace(deepspeed, assumed=True)}  # it shards further
    read_training_arguments(builder)
    builder.copy_all(_COPIED)
    # The script that hands its flags to ms-swift may be the framework's own, which no command names.
    if (anchor := builder.first(Marker.TRAINER) or builder.first(*_TUNER_KEYS, "rlhf_type")) and not anchor.assumed:
        builder.set("framework", "swift", Setting(True, replace(anchor.source, line=None)))
    if "batch_size" not in builder.job.facts:
        builder.copy("batch_size", "batch_size")
    if fsdp2:
        _read_fsdp2(builder, fsdp2)
    _read_objective(builder)
    _read_dtype(builder)
    _read_quantization(builder)
    _read_tuner(builder)
    _read_attention(builder)
    _read_evaluation(builder)
    _withdraw_overruled(builder)


def _take_fsdp2(builder: JobBuilder) -> Setting | None:
    """Remove `fsdp` and return it, if it is a preset or a whole config. In 2.x it holds the Trainer's own options."""
    fsdp = builder.first("fsdp")
    if fsdp and (isinstance(fsdp.value, dict) or fsdp.lower_text == "fsdp2" or fsdp.lower_text.endswith(".json")):
        builder.settings = {key: setting for key, setting in builder.settings.items() if key != "fsdp"}
        return fsdp
    return None


def _read_fsdp2(builder: JobBuilder, fsdp: Setting) -> None:
    if fsdp.lower_text == "fsdp2":
        builder.set("distributed", "fsdp2", fsdp)
        builder.set("cpu_ram_efficient_loading", True, fsdp)
    else:  # the config was not read, and may choose the other version
        builder.set("distributed", "fsdp2", replace(fsdp, value="", assumed=True))
    builder.withdraw("gradient_checkpointing", fsdp)  # FSDP's own kind replaces it, as it does in the preset


def _read_objective(builder: JobBuilder) -> None:
    verb, method = builder.first(Marker.TRAINER), builder.first("rlhf_type")
    if method:
        builder.set("trainer", method.lower_text if method.lower_text in ("dpo", "grpo") else OTHER, method)
    elif verb and verb.value != "rlhf":
        is_sft = verb.value == "sft" and builder.text("task_type") in ("", "causal_lm")
        builder.set("trainer", "sft" if is_sft else OTHER, verb)


def _read_dtype(builder: JobBuilder) -> None:
    """The dtype decides the precision too. The `bf16` and `fp16` switches overrule it only in some releases."""
    setting = builder.first(*_DTYPE_KEYS)
    dtype = _DTYPES.get(builder.text(*_DTYPE_KEYS))
    if setting is None or dtype is None:
        return
    # Whether fp16 weights are cast up before they are trained depends on the tuner and the release.
    if dtype != "fp16":
        builder.set("weights_dtype", dtype, setting)
    is_contradicted = any(builder.switch(name) is (name != dtype) for name in ("bf16", "fp16"))
    if dtype == "fp32" or is_contradicted:  # from 3.0, fp32 weights are trained under fp16 where there is a GPU
        builder.withdraw("precision", setting)
    else:
        builder.set("precision", dtype, setting)


def _read_quantization(builder: JobBuilder) -> None:
    method, bits = builder.first("quant_method"), builder.first("quant_bits", "quantization_bit")
    by_bitsandbytes = method.lower_text == "bnb" if method else "quantization_bit" in builder.settings
    if by_bitsandbytes and bits:
        spellings = {"0": "none", "4": "4bit", "8": "8bit"}
        builder.set("quantization", spellings.get(bits.lower_text, OTHER), bits)
    elif method:
        spellings = {"gptq": "gptq", "gptq_v2": "gptq", "awq": "awq"}
        builder.set("quantization", spellings.get(method.lower_text, OTHER), method)


def _read_tuner(builder: JobBuilder) -> None:
    if tuner := builder.first(*_TUNER_KEYS):  # plug-ins add tuners of any name
        is_full = tuner.lower_text == "full" and not _first_in_use(builder, *_FREEZING_KEYS)
        builder.set("peft", "none" if is_full else "lora" if tuner.lower_text == "lora" else OTHER, tuner)
    if "peft" not in builder.open and builder.job.facts.get("peft", "lora") == "lora":
        builder.choose("peft", {"use_dora": "dora"})


def _read_attention(builder: JobBuilder) -> None:
    if (attention := builder.first("attn_impl")) and attention.lower_text == "flash_attn":
        builder.set("attention", "flash_attention_2", attention)
    elif attention:
        read_attention(builder, "attn_impl")
    elif builder.switch("use_flash_attn"):  # in 2.x each model has its own way of taking it, or none
        builder.set("attention", "flash_attention_2", replace(builder.settings["use_flash_attn"], assumed=True))


def _read_evaluation(builder: JobBuilder) -> None:
    """It evaluates if it has data for that, unless a strategy of `no` stops it."""
    if builder.job.facts.get("evaluation") is False:
        return
    data = _first_in_use(builder, "val_dataset", "split_dataset_ratio", "dataset_test_ratio")
    if data and builder.text("save_strategy") != "no":  # which is also the default strategy of evaluation
        builder.set("evaluation", True, data)
    elif strategy := builder.first("eval_strategy", "evaluation_strategy", "do_eval"):
        builder.withdraw("evaluation", strategy)


def _withdraw_overruled(builder: JobBuilder) -> None:
    """Leave open the facts that some other setting takes out of the Trainer's or the launcher's hands."""
    if optimizer := _first_in_use(builder, *_OWN_OPTIMIZER_KEYS):
        builder.withdraw("optimizer", optimizer)
    if only_weights := _first_in_use(builder, "resume_only_model"):
        builder.withdraw("resume", only_weights)
    if starts_processes := _first_in_use(builder, *_RAY_KEYS, "ENV.NPROC_PER_NODE", "ENV.NNODES"):
        builder.open |= dict.fromkeys(("processes", "nodes", "distributed"), starts_processes)
    if (backend := builder.first("train_backend")) and backend.lower_text == "megatron":
        builder.set("distributed", OTHER, backend)


def _first_in_use(builder: JobBuilder, *keys: str) -> Setting | None:
    """The first of these settings that holds anything but a way of saying off or zero."""
    given = filter(None, map(builder.first, keys))
    return next(
        (setting for setting in given if is_set(setting) and setting.lower_text not in ("0", "0.", "0.0")), None
    )


def _defaults_apply(settings: Settings) -> Confidence:
    if settings.keys().isdisjoint(_DATASET_KEYS) or text_in(settings, "train_backend") == "megatron":
        return Confidence.NONE  # it cannot train without data, so its settings come from somewhere else
    # Some releases take further settings from the args.json of a checkpoint, and another backend has its own.
    may_be_overruled = not settings.keys().isdisjoint(("resume_from_checkpoint", "adapters"))
    may_be_overruled |= "config" in settings and any(setting.assumed for setting in settings.values())
    has_other_backend = text_in(settings, "tuner_backend") not in ("", "peft")
    return Confidence.LIKELY if may_be_overruled or has_other_backend else Confidence.CERTAIN


def _is_command(verb: str, settings: Settings) -> bool:
    return text_in(settings, Marker.TRAINER) == verb


FRAMEWORK = Framework(
    name="swift",
    title="ms-swift",
    aliases=("ms_swift",),
    package="ms-swift",
    modules=("swift",),
    run_from_source="commonly",
    commands=(
        FrameworkCommand(names=("swift",), verbs=_VERBS, read=_read_command, modules=("swift.cli.main",)),
        FrameworkCommand(names=("megatron",), verbs=_VERBS, read=_read_megatron_command),
    ),
    entry_modules=tuple(f"swift.cli.{verb}" for verb in _VERBS),
    dialect=Dialect(
        read=_read,
        recognise_config=_recognise_config,
        recognise_flags=_recognise_flags,
        typical_key="tuner_type",
        deepspeed_presets=_DEEPSPEED_PRESETS,
    ),
    called_from_scripts=True,
    # The precision follows the model's dtype, and the accumulation the number of processes, so neither has a default.
    defaults=(
        Default({"batch_size": 1, "compile": False, "resume": False}),
        Default({"trainer": "dpo"}, when=lambda settings: _is_command("rlhf", settings)),
        # In 2.x a `model_type` may stand for a quantized model, and `swift pt` trains every weight.
        Default({"quantization": "none"}, when=lambda settings: not settings.keys().isdisjoint(_MODEL_KEYS)),
        Default({"peft": "lora"}, when=lambda settings: not _is_command("pt", settings)),
        Default({"peft": "lora", "gradient_checkpointing": True}, ">=3"),
    ),
    defaults_apply=_defaults_apply,
    registers_model_types=True,
    translates_settings=True,
    rehearsal=RehearsalTraits(not_covered="ms-swift's own trainers and patches were not run", own_trainers=True),
)
