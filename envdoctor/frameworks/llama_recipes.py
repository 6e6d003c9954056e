"""The flags of llama-recipes (now llama-cookbook), which has a training loop of its own."""

from envdoctor.frameworks.builder import Statement, word
from envdoctor.frameworks.fsdp import read_fsdp
from envdoctor.frameworks.hints import doubt_plain_training
from envdoctor.model.setup import Entries

FLAGS = ("peft_method", "use_fp16", "enable_fsdp", "batch_size_training", "low_cpu_fsdp")
_COPIED = {
    "model": "model_name",
    "batch_size": "batch_size_training",
    "sequence_length": "context_length",
    "gradient_accumulation": "gradient_accumulation_steps",
    "evaluation": "run_validation",
}


def read(entries: Entries) -> Statement:
    said = Statement(entries)
    said.copy_all(_COPIED)
    said.choose("precision", {"use_fp16": "fp16", "pure_bf16": "bf16", "fsdp_config.pure_bf16": "bf16"})
    said.choose("peft", {"use_peft": "lora"}, all_off="none")
    if said.switch("use_peft"):
        said.copy("peft", "peft_method")
    said.copy("quantization", "quantization", spellings={"true": "8bit", "false": "none"})
    # The releases in which this is a switch call prepare_model_for_kbit_training. Those that take 4bit or 8bit do not.
    if word(said.first("quantization")) == "true":
        said.say("gradient_checkpointing", True, entries["quantization"])
    doubt_plain_training(said, ("use_peft", "peft_method", "quantization"))
    if said.switch("enable_fsdp"):
        read_fsdp(said, entries["enable_fsdp"])
    return said
