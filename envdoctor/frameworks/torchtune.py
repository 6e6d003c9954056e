"""torchtune's config, and the name of its recipe."""

from msgspec.structs import replace

from envdoctor.frameworks.builder import Statement, word
from envdoctor.model.job import OTHER
from envdoctor.model.setup import Entries

_COPIED = {
    "model": "model._component_",
    "precision": "dtype",
    "weights_dtype": "dtype",
    "gradient_checkpointing": "enable_activation_checkpointing",
    "gradient_accumulation": "gradient_accumulation_steps",
    "optimizer": "optimizer._component_",
    "batch_size": "batch_size",
    "sequence_length": "tokenizer.max_seq_len",
    "resume": "resume_from_checkpoint",
    "lora_rank": "model.lora_rank",
}
_RECIPE_WORDS = (
    ("distributed", "_distributed", "fsdp2"),
    ("distributed", "_single_device", "none"),
    ("trainer", "_finetune", "sft"),
    ("trainer", "dpo", "dpo"),
    ("trainer", "ppo", OTHER),
    ("trainer", "grpo", "grpo"),
)


def read(entries: Entries) -> Statement:
    said = Statement(entries)
    said.copy_all(_COPIED)
    said.in_use("compile", "compile", "compile.model")
    offload = said.first("fsdp_cpu_offload")
    said.offloads(offload, offload)
    if builder := said.first("model._component_"):
        family = word(builder).rpartition(".")[2].partition("_")[0]
        if family in ("lora", "qlora"):
            said.say("peft", "dora" if said.switch("model.use_dora") else "lora", builder)
        if family == "qlora":
            said.say("quantization", "4bit", builder)
        if not word(builder).startswith("torchtune.") and "peft" not in said.job.facts:
            said.open |= {"peft": builder, "quantization": builder}  # the user's own builder may do either
    said.in_use("evaluation", "run_val_every_n_steps")
    if (loss := said.first("loss._component_")) and "dpo" in word(loss):
        said.say("trainer", "dpo", loss)
    said.choose("quantization", {"model.quantize_base": "4bit"}, all_off="none")
    recipe = said.first("@recipe")
    for fact, part, value in _RECIPE_WORDS:
        if recipe and part in word(recipe):
            # The user's own recipe may have any name.
            said.say(fact, value, replace(recipe, assumed=recipe.assumed or "." in word(recipe)))
    return said
