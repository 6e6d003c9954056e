"""LLaMA-Factory's configs: the usual format, and that of its second trainer, which `USE_V1=1` selects."""

from msgspec.structs import replace

from envdoctor.frameworks.builder import Statement, word
from envdoctor.frameworks.training_arguments import read_attention, read_training_arguments
from envdoctor.model.job import OTHER
from envdoctor.model.setup import Entries

_ATTENTION = {"disabled": "eager", "false": "eager", "true": "flash_attention_2"}
_OWN_OPTIMIZERS = ("use_galore", "use_apollo", "use_badam", "use_adam_mini", "use_muon")
_V1_COPIED = {
    "model": "model",
    "trainer": "@trainer",
    "batch_size": "micro_batch_size",
    "sequence_length": "cutoff_len",
    "gradient_checkpointing": "enable_activation_checkpointing",
    "optimizer": "optim_config.name",
    "lora_rank": "peft_config.r",
}


def is_v1(entries: Entries) -> bool:
    return "model" in entries and "model_name_or_path" not in entries


def read(entries: Entries) -> Statement:
    if is_v1(entries):
        return _read_v1(entries)
    said = Statement(entries)
    # Its own switch decides, whatever the trainer's is.
    said.entries = {key: entry for key, entry in entries.items() if key != "gradient_checkpointing"}
    read_training_arguments(said)
    said.copy_all(
        {
            "model": "model_name_or_path",
            "trainer": "stage",
            "optimizer": "optim",
            "sequence_length": "cutoff_len",
            "peft": "finetuning_type",
            "lora_rank": "lora_rank",
            "use_reentrant": "use_reentrant_gc",
        }
    )
    said.choose("gradient_checkpointing", {"disable_gradient_checkpointing": False}, all_off=True)
    for fact in ("precision", "weights_dtype"):
        said.choose(fact, {"pure_bf16": "bf16"})
    said.copy("attention", "flash_attn", spellings=_ATTENTION)
    if bits := said.first("quantization_bit"):
        if word(said.first("quantization_method")) in ("", "bnb", "bitsandbytes"):
            said.say("quantization", f"{word(bits)}bit", bits)
        else:
            said.copy("quantization", "quantization_method")
    if said.job.facts.get("peft", "lora") == "lora":
        said.choose("peft", {"use_dora": "dora"})
    for key in _OWN_OPTIMIZERS:
        if said.switch(key):
            said.withdraw("optimizer", entries[key])
    said.choose("distributed", {"use_mca": OTHER, "use_megatron_bridge": OTHER})
    return said


def _read_v1(entries: Entries) -> Statement:
    """It has a training loop of its own, and names each plug-in in a table such as `peft_config: {name: lora}`."""
    said = Statement(entries)
    said.copy_all(_V1_COPIED)
    said.in_use("resume", "resume_from_checkpoint")
    read_attention(said, "flash_attn")
    if total := said.first("global_batch_size"):
        said.open["gradient_accumulation"] = total
    for fact, table in (("peft", "peft_config"), ("quantization", "quant_config"), ("distributed", "dist_config")):
        if plugin := said.first(table):
            said.open[fact] = plugin
    if method := said.first("peft_config.name"):
        said.say("peft", "lora" if word(method) == "lora" else OTHER, method)
        said.choose("peft", {"peft_config.use_dora": "dora"})
    if word(quantizer := said.first("quant_config.name")) in ("bnb", "auto") and quantizer:
        if bits := said.first("quant_config.quantization_bit"):
            said.say("quantization", f"{word(bits)}bit", bits)
        else:
            said.say("quantization", "4bit" if word(quantizer) == "bnb" else "none", replace(quantizer, value=""))
    if sharding := said.first("dist_config.name"):
        said.say("distributed", word(sharding) if word(sharding) in ("fsdp2", "deepspeed") else OTHER, sharding)
    # Only FSDP2 reads `bf16`. DeepSpeed has its own file, and otherwise each weight computes as it is stored.
    if word(sharding) == "fsdp2":
        said.choose("precision", {"bf16": "bf16"}, all_off="fp32")
    else:
        said.open["precision"] = entries["model"]
    return said
