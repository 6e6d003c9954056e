"""axolotl's config."""

from envdoctor.frameworks.builder import Statement, word
from envdoctor.frameworks.training_arguments import read_attention, read_training_arguments
from envdoctor.model.job import OTHER
from envdoctor.model.setup import UNKNOWN, Entries, Entry

_ATTENTION = {
    "flash_attention": "flash_attention_2",
    "sdp_attention": "sdpa",
    "eager_attention": "eager",
    "flex_attention": OTHER,
    "xformers_attention": OTHER,
}
_OTHER_OBJECTIVES = ("reward_model", "process_reward_model", "pretraining_dataset", "kd_trainer", "diffusion")


def read(entries: Entries) -> Statement:
    said = Statement(entries)
    read_training_arguments(said)
    said.copy_all(
        {
            "model": "base_model",
            "optimizer": "optimizer",
            "sequence_length": "sequence_len",
            "lora_rank": "lora_r",
            "quant_storage": "bnb_config_kwargs.bnb_4bit_quant_storage",
        }
    )
    said.choose("weights_dtype", {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"})
    said.choose("attention", _ATTENTION)
    read_attention(said, "attn_implementation")
    said.choose("quantization", {"gptq": "gptq", "load_in_4bit": "4bit", "load_in_8bit": "8bit"}, all_off="none")
    if method := said.first("rl"):
        said.say("trainer", word(method) if word(method) in ("dpo", "grpo") else OTHER, method)
    for key in _OTHER_OBJECTIVES:
        if (objective := said.first(key)) and objective.value and word(objective) != "false":
            said.say("trainer", OTHER, objective)
    if said.switch("auto_resume_from_checkpoints") and not said.job.facts.get("resume"):
        said.withdraw("resume", entries["auto_resume_from_checkpoints"])  # only if there is a checkpoint
    if quantizer := said.first("model_quantization_config"):
        said.say("quantization", OTHER, quantizer)
    if (total := said.first("batch_size")) and "gradient_accumulation" not in said.job.facts:
        said.open["gradient_accumulation"] = total  # it is worked out from the total
    if (tests := said.first("test_datasets")) and tests.value:
        said.say("evaluation", True, tests)
    if adapter := said.first("adapter"):  # plug-ins add adapters of any name
        said.say("peft", "lora" if word(adapter) in ("lora", "qlora") else OTHER, adapter)
    if word(said.first("adapter")) == "qlora" and said.job.facts.get("quantization") != "gptq":
        said.say("quantization", "4bit", entries["adapter"])
    if said.job.facts.get("peft") == "lora":
        said.choose("peft", {"peft_use_dora": "dora"})
    if "bf16" not in entries:
        said.open["precision"] = Entry(UNKNOWN, "axolotl")  # `auto`: it depends on the GPU
    return said
