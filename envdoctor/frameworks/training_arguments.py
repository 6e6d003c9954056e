"""The settings that every trainer built on transformers' TrainingArguments has."""

from msgspec.structs import replace

from envdoctor.frameworks.builder import Statement, word
from envdoctor.frameworks.fsdp import read_fsdp
from envdoctor.model.job import OTHER
from envdoctor.model.setup import UNKNOWN, Entry

# The fields of TrainingArguments that decide a job fact or a finding, and those that TRL's configs add.
TRAINER_FIELDS = (
    *("bf16", "fp16", "bf16_full_eval", "fp16_full_eval", "use_cpu", "no_cuda", "cuda", "ddp_backend", "report_to"),
    *("per_device_train_batch_size", "auto_find_batch_size", "gradient_accumulation_steps", "optim"),
    *("gradient_checkpointing", "gradient_checkpointing_kwargs", "activation_checkpointing"),
    *("activation_checkpointing_kwargs", "torch_compile", "torch_compile_backend", "torch_compile_mode"),
    *("eval_strategy", "evaluation_strategy", "fsdp", "fsdp_config", "deepspeed"),
    *("learning_rate", "max_grad_norm", "adam_epsilon", "weight_decay"),
)
LEFT_TO_SCRIPTS = ("resume_from_checkpoint", "do_eval")  # fields that the Trainer itself does not act on
TRL_FIELDS = ("max_length", "max_seq_length", "model_init_kwargs")
_CHECKPOINTING_MODES = dict.fromkeys(("unsloth", "offload", "offload_disk", "legacy", "disk"), True)
_ATTENTION = {"flash_attention": "flash_attention_2", "flash": "flash_attention_2"}


def read_training_arguments(said: Statement) -> None:
    said.choose("precision", {"fp8": "fp8", "bf16": "bf16", "fp16": "fp16"})
    said.copy_all(
        {
            "gradient_accumulation": "gradient_accumulation_steps",
            "batch_size": "per_device_train_batch_size micro_batch_size",
        }
    )
    said.copy("use_reentrant", *(f"{name}_checkpointing_kwargs.use_reentrant" for name in ("activation", "gradient")))
    said.copy(
        "gradient_checkpointing", "activation_checkpointing", "gradient_checkpointing", spellings=_CHECKPOINTING_MODES
    )
    said.in_use("compile", "torch_compile", "torch_compile_backend", "torch_compile_mode")
    said.in_use("resume", "resume_from_checkpoint")
    said.in_use("evaluation", "eval_strategy", "evaluation_strategy", "do_eval", "val_set_size", "@evaluates")
    _read_sharding(said)


def read_attention(said: Statement, *keys: str) -> None:
    if entry := said.first(*keys):
        # Kernels from the Hub and from plug-ins go by any name.
        known = word(entry).startswith(("flash_attention", "eager", "sdpa")) and "|" not in word(entry)
        said.say("attention", _ATTENTION.get(word(entry), entry.value if known else OTHER), entry)


def _read_sharding(said: Statement) -> None:
    # axolotl needs no more than the table; a file's name there does not turn FSDP on.
    table = said.first("fsdp_config")
    fsdp = said.first("fsdp") or (table if table and "base_model" in said.entries else None)
    if fsdp and _is_set(fsdp):
        read_fsdp(said, fsdp)
    if (deepspeed := said.first("deepspeed")) and _is_set(deepspeed):
        # Which file it is may be unknown, as with `--deepspeed $CONFIG`, while DeepSpeed itself is certain.
        said.say("distributed", "deepspeed", deepspeed if deepspeed.value is UNKNOWN else replace(deepspeed, value=""))


def _is_set(entry: Entry) -> bool:
    return bool(entry.value) and word(entry) not in ("false", "none")
