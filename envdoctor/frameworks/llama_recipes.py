"""llama-recipes (now llama-cookbook), whose scripts take flags and have a training loop of their own."""

from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.frameworks.shared.defaults import Default
from envdoctor.frameworks.shared.framework import Confidence, Dialect, Framework
from envdoctor.frameworks.shared.fsdp import read_fsdp
from envdoctor.frameworks.shared.hints import doubt_plain_training
from envdoctor.model.settings import Settings

_OWN_FLAGS = ("peft_method", "use_fp16", "enable_fsdp", "batch_size_training", "low_cpu_fsdp")
_COPIED = {
    "model": "model_name",
    "batch_size": "batch_size_training",
    "sequence_length": "context_length",
    "gradient_accumulation": "gradient_accumulation_steps",
    "evaluation": "run_validation",
}


def _recognise_flags(flags: Settings) -> Confidence:
    if "model_name_or_path" in flags:
        return Confidence.NONE
    own_flags = flags.keys() & set(_OWN_FLAGS)
    if len(own_flags) > 1:
        return Confidence.CERTAIN
    return Confidence.LIKELY if own_flags or flags.keys() >= {"quantization", "model_name"} else Confidence.NONE


def _read(builder: JobBuilder) -> None:
    builder.copy_all(_COPIED)
    builder.choose("precision", {"use_fp16": "fp16", "pure_bf16": "bf16", "fsdp_config.pure_bf16": "bf16"})
    builder.choose("peft", {"use_peft": "lora"}, all_off="none")
    if builder.switch("use_peft"):
        builder.copy("peft", "peft_method")
    builder.copy("quantization", "quantization", spellings={"true": "8bit", "false": "none"})
    # The releases in which this is a switch call prepare_model_for_kbit_training. Those that take 4bit or 8bit do not.
    if builder.text("quantization") == "true":
        builder.set("gradient_checkpointing", True, builder.settings["quantization"])
    doubt_plain_training(builder, ("use_peft", "peft_method", "quantization"))
    if builder.switch("enable_fsdp"):
        read_fsdp(builder, builder.settings["enable_fsdp"])


FRAMEWORK = Framework(
    name="llama_recipes",
    title="llama-recipes",
    public=False,
    package="llama-recipes",
    modules=("llama_recipes", "llama_cookbook"),
    entry_modules=("llama_recipes", "llama_cookbook"),
    dialect=Dialect(read=_read, recognise_flags=_recognise_flags),
    defaults=(Default({"quantization": "none", "peft": "none", "gradient_accumulation": 1}),),
    uses_trainer=False,
)
