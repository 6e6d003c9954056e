"""TRL's and transformers' arguments: in a config, as flags, or gathered from a script.

A key that starts with @ is no setting of theirs, but something that a script or command was seen to do.
"""

from msgspec.structs import replace

from envdoctor.frameworks.builder import Statement, undecided, word
from envdoctor.frameworks.hints import doubt_plain_training
from envdoctor.frameworks.training_arguments import read_attention, read_training_arguments
from envdoctor.model.setup import UNKNOWN, Entries

_COPIED = {
    "framework": "@framework",
    "trainer": "@trainer",
    "model": "model_name_or_path model_name model_id model_path pretrained_model_name_or_path base_model model",
    "weights_dtype": "dtype torch_dtype model_init_kwargs.dtype model_init_kwargs.torch_dtype",
    "optimizer": "optim",
    "sequence_length": "max_length max_seq_length max_seq_len model_max_length block_size",
    "lora_rank": "lora_r lora_rank",
    "quant_storage": "bnb_4bit_quant_storage bnb_4bit_quant_storage_dtype",
}
_QUANTIZATION = {
    "load_in_4bit": "4bit",
    "load_in_8bit": "8bit",
    "use_4bit": "4bit",
    "use_4bit_quantization": "4bit",
    "use_8bit_quantization": "8bit",
}
_USES_PEFT = {"use_peft": "lora", "use_lora": "lora", "use_peft_lora": "lora", "lora_enable": "lora"}
_UNDERSTOOD = (*_QUANTIZATION, *_USES_PEFT, "bits", "quantization", "peft_method", "peft_type", "use_dora", "@kbit")
# The fields of TRL's ModelConfig that decide a job fact.
MODEL_FIELDS = (
    *("model_name_or_path", "dtype", "torch_dtype", "attn_implementation", "use_peft", "lora_r", "use_dora"),
    *("load_in_4bit", "load_in_8bit", "bnb_4bit_quant_storage"),
)
ONLY_IN_TRL = ("use_peft", "packing", "dataset_text_field", "dataset_num_proc", "num_generations", "dataset_mixture")


def read(entries: Entries) -> Statement:
    said = Statement(entries)
    if generations := said.first("num_generations"):
        said.say("trainer", "grpo", replace(generations, assumed=True))  # RLOO and others generate too
    said.copy("precision", "mixed_precision")  # scripts that drive an Accelerator themselves
    read_training_arguments(said)
    said.copy_all(_COPIED)
    said.choose("attention", {"use_flash_attention_2": "flash_attention_2", "use_flash_attn": "flash_attention_2"})
    read_attention(said, "attn_implementation", "model_init_kwargs.attn_implementation")
    if device_map := said.first("device_map", "model_init_kwargs.device_map"):
        said.say("device_map", str(device_map.value), device_map)
    said.copy("quantization", "bits", "quantization", spellings={"4": "4bit", "8": "8bit", "16": "none", "32": "none"})
    said.choose("quantization", _QUANTIZATION, all_off=None if "quantization" in said.job.facts else "none")
    said.copy("distributed", "@distributed")
    _read_peft(said)
    doubt_plain_training(said, _UNDERSTOOD)
    # The model keeps checkpointing once it is on, whatever the trainer is told.
    by_model = said.first("@checkpointing")
    if by_model and said.job.facts.get("framework") == "unsloth" and said.switch("gradient_checkpointing") is False:
        said.withdraw("gradient_checkpointing", by_model)  # its trainers may switch it off again
    elif by_model and not undecided(by_model):
        said.say("gradient_checkpointing", True, by_model)
    elif by_model and not said.job.facts.get("gradient_checkpointing"):
        said.withdraw("gradient_checkpointing", by_model)
    return said


def _read_peft(said: Statement) -> None:
    method = said.first("peft_method", "peft_type")
    switches = [said.switch(key) for key in _USES_PEFT if key in said.entries]
    if method and (any(switches) or not switches):
        said.say("peft", word(method), method)
    else:
        said.choose("peft", _USES_PEFT, all_off="none")
    if not switches and (rank := said.first("lora_r", "lora_rank")) and not rank.strict:
        said.open["peft"] = replace(rank, value=UNKNOWN)  # some script's own way of asking for LoRA
    dora = said.first("use_dora")
    if dora and said.job.facts.get("peft") == "lora":
        if undecided(dora):
            said.withdraw("peft", dora)
            said.say("peft", "lora", replace(dora, value="", assumed=True))
        said.choose("peft", {"use_dora": "dora"})
