"""Tells by its content whose config a file is."""

from collections.abc import Callable, Iterable

from envdoctor.frameworks import axolotl, llama_recipes, llamafactory, torchtune, transformers
from envdoctor.frameworks.builder import Statement
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.setup import Entries

OWN = "own"  # the kind of a config that only the user's script understands
TRAINERS: dict[str, Callable[[Entries], Statement]] = {
    "axolotl": axolotl.read,
    "llamafactory": llamafactory.read,
    "torchtune": torchtune.read,
    "llama-recipes": llama_recipes.read,
    "transformers": transformers.read,
}
_TORCHTUNE = ("model._component_", "checkpointer._component_")
_AXOLOTL = (
    *("datasets", "pretraining_dataset", "sequence_len", "sample_packing", "adapter", "flash_attention", "rl"),
    *("lora_target_linear", "dataset_prepared_path"),
)
_LLAMAFACTORY = ("finetuning_type", "stage", "template", "cutoff_len", "quantization_bit", "lora_target")
_LLAMAFACTORY_V1 = (
    *("model_class", "peft_config.name", "dist_config.name", "quant_config.name", "kernel_config.name"),
    *("init_config.name", "optim_config.name", "sample_backend", "batching_strategy"),
)
_DEEPSPEED = ("zero_optimization", "train_micro_batch_size_per_gpu", "fp16.enabled", "bf16.enabled", "steps_per_print")
_TRANSFORMERS = ("model_name_or_path", "per_device_train_batch_size", "num_train_epochs", "use_peft")
_MODEL = ("model_type", "architectures")
# Scripts of all kinds have settings with these names.
_COMMON = (
    *("base_model", "cutoff_len", "quantization_bit", "lora_target", "lora_r", "learning_rate", "lr", "output_dir"),
    *("epochs", "num_epochs", "batch_size", "dataset", "data_path", "train_file"),
)


def kind_of(entries: Entries) -> str | None:
    """The program that a config looks as if it were written for."""

    def count(keys: Iterable[str]) -> int:
        return sum(key in entries for key in keys)

    trains = count((*_TRANSFORMERS, *_COMMON))
    if "distributed_type" in entries and ("compute_environment" in entries or not trains):
        return "accelerate"
    if "compute_environment" in entries:
        place = next(iter(entries.values())).place
        raise EnvdoctorError(f"{place}: this accelerate config has no distributed_type, which accelerate requires")
    if count(_TORCHTUNE):
        return "torchtune"
    if "base_model" in entries and count(_AXOLOTL) and not _has_other_data(entries):
        return "axolotl"
    if llamafactory.is_v1(entries) and count(_LLAMAFACTORY_V1) + count(("train_dataset", "cutoff_len")) > 1:
        return "llamafactory"
    if "finetuning_type" in entries or ("model_name_or_path" in entries and count(_LLAMAFACTORY) > 1):
        return "llamafactory"
    if count(_DEEPSPEED) and not trains:
        return "deepspeed"
    if count(_TRANSFORMERS):
        return "transformers"
    if count(_COMMON) and not count(("architectures", "transformers_version")):
        return OWN
    return "model" if count(_MODEL) else None


def _has_other_data(entries: Entries) -> bool:
    """Does it name its training data in a way that axolotl does not?"""
    if _lists_datasets(entries):
        return False
    return any(key.startswith(("data", "train_data", "train_file")) and key not in _AXOLOTL for key in entries)


def _lists_datasets(entries: Entries) -> bool:
    listed = entries["datasets"].value if "datasets" in entries else None
    return "pretraining_dataset" in entries or (isinstance(listed, list) and any(isinstance(d, dict) for d in listed))


def is_unmistakable(kind: str, entries: Entries) -> bool:
    """Does the config have all that its program needs, so that it is hardly some script's own?"""
    if kind == "axolotl":
        return _lists_datasets(entries)
    if kind == "llamafactory" and llamafactory.is_v1(entries):
        return "train_dataset" in entries and not entries.keys().isdisjoint(_LLAMAFACTORY_V1)
    if kind == "llamafactory":
        return "model_name_or_path" in entries and sum(key in entries for key in _LLAMAFACTORY) > 1
    return kind == "torchtune" or "model_name_or_path" in entries


def unrecognised(entries: Entries, name: str) -> EnvdoctorError:
    keys = [key for key in entries if "." not in key]
    found = f"its keys ({', '.join(keys[:4])[:80]}{', ...' * (len(keys) > 4)})" if keys else "it is empty, so its keys"
    line = entries[keys[0]].line if keys else 1
    return EnvdoctorError(
        f"{name} is not a config that envdoctor knows: from line {line} on, {found} include none of distributed_type "
        "(accelerate), zero_optimization (DeepSpeed), base_model (axolotl), finetuning_type (LLaMA-Factory), "
        "model_name_or_path (TRL), model._component_ (torchtune) or model_type (a model)"
    )
