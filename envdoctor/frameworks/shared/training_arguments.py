"""Reads the settings that every trainer built on transformers' TrainingArguments has."""

from msgspec.structs import replace

from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.frameworks.shared.fsdp import read_fsdp
from envdoctor.model.job import OTHER
from envdoctor.model.settings import UNKNOWN, Marker, Setting

# The fields of TrainingArguments that decide a job fact or a finding.
TRAINER_FIELDS = (
    *("bf16", "fp16", "bf16_full_eval", "fp16_full_eval", "use_cpu", "no_cuda", "cuda", "ddp_backend", "report_to"),
    *("per_device_train_batch_size", "auto_find_batch_size", "gradient_accumulation_steps", "optim"),
    *("gradient_checkpointing", "gradient_checkpointing_kwargs", "activation_checkpointing"),
    *("activation_checkpointing_kwargs", "torch_compile", "torch_compile_backend", "torch_compile_mode"),
    *("eval_strategy", "evaluation_strategy", "fsdp", "fsdp_config", "deepspeed"),
    *("learning_rate", "max_grad_norm", "adam_epsilon", "weight_decay"),
)
LEFT_TO_SCRIPTS = ("resume_from_checkpoint", "do_eval")  # fields that the Trainer itself does not act on
TRL_FIELDS = ("max_length", "max_seq_length", "model_init_kwargs")  # those that TRL's configs add
# Values that users write in place of `true`, to choose a kind of checkpointing.
_CHECKPOINTING_MODES = dict.fromkeys(("unsloth", "offload", "offload_disk", "legacy", "disk"), True)
_ATTENTION_SPELLINGS = {"flash_attention": "flash_attention_2", "flash": "flash_attention_2"}


def read_training_arguments(builder: JobBuilder) -> None:
    """Set the facts that the fields of TrainingArguments decide."""
    builder.choose("precision", {"fp8": "fp8", "bf16": "bf16", "fp16": "fp16"})
    builder.copy_all(
        {
            "gradient_accumulation": "gradient_accumulation_steps",
            "batch_size": ("per_device_train_batch_size", "micro_batch_size"),
            "use_reentrant": (
                "activation_checkpointing_kwargs.use_reentrant",
                "gradient_checkpointing_kwargs.use_reentrant",
            ),
        }
    )
    builder.copy(
        "gradient_checkpointing", "activation_checkpointing", "gradient_checkpointing", spellings=_CHECKPOINTING_MODES
    )
    builder.set_if_used("compile", "torch_compile", "torch_compile_backend", "torch_compile_mode")
    builder.set_if_used("resume", "resume_from_checkpoint")
    builder.set_if_used(
        "evaluation", "eval_strategy", "evaluation_strategy", "do_eval", "val_set_size", Marker.EVALUATES
    )
    read_sharding(builder, builder.first("fsdp"))


def read_sharding(builder: JobBuilder, fsdp: Setting | None) -> None:
    """Set the facts about FSDP, if the setting `fsdp` turns it on, and about DeepSpeed, which outranks it."""
    if fsdp and is_set(fsdp):
        read_fsdp(builder, fsdp)
    if (deepspeed := builder.first("deepspeed")) and is_set(deepspeed):
        # Which file it is may be unknown, as with `--deepspeed $CONFIG`, while DeepSpeed itself is certain.
        chosen_by = deepspeed if deepspeed.value is UNKNOWN else replace(deepspeed, value="")
        builder.set("distributed", "deepspeed", chosen_by)


def read_attention(builder: JobBuilder, *keys: str) -> None:
    """Set the attention from the strongest of these settings, which spell it as `attn_implementation` does."""
    if setting := builder.first(*keys):
        name = setting.lower_text
        # Kernels from the Hub and from plug-ins go by any name.
        is_built_in = name.startswith(("flash_attention", "eager", "sdpa")) and "|" not in name
        builder.set("attention", _ATTENTION_SPELLINGS.get(name, setting.value if is_built_in else OTHER), setting)


def is_set(setting: Setting) -> bool:
    """Whether a setting holds anything but a way of saying that it is off."""
    return bool(setting.value) and setting.lower_text not in ("false", "none")
