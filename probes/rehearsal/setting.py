"""Which of the job's facts can be run on this machine, and why the others cannot."""

from __future__ import annotations

import re
import sys
from typing import Any, NamedTuple

import torch
import transformers

from ..support.models import release
from ..support.quantized import why_not
from ..support.recipe import Recipe
from ..support.trial import TRAINER, Trial, installed

_OPTIMIZERS = {
    "adamw": "adamw_torch",
    "torch.optim.adamw": "adamw_torch",
    "torch.optim.sgd": "sgd",
    "bitsandbytes.optim.adamw8bit": "adamw_bnb_8bit",
    "bitsandbytes.optim.pagedadamw": "paged_adamw_32bit",
    "bitsandbytes.optim.pagedadamw8bit": "paged_adamw_8bit",
}
_OF_THE_TRAINER = ("trainer", "optimizer", "gradient_accumulation", "compile", "resume")
_NO_FACTS = ("recipe", "device", "private_facts", "own_loop")


class RehearsalSetting(NamedTuple):
    recipe: Recipe
    device: str
    quantization: str = "none"
    trainer: str | None = None  # one of TRL's, or else the plain Trainer
    gradient_accumulation: int = 1
    attention: str | None = None
    optimizer: str | None = None
    device_map: str | None = None
    compile: bool = False
    private_facts: dict[str, Any] = {}  # noqa: RUF012 - never changed
    own_loop: bool = False  # the job uses no Trainer

    def facts(self) -> dict[str, object]:
        own = {key: value for key, value in self._asdict().items() if key not in _NO_FACTS}
        return {**self.recipe.facts(), **{key: value for key, value in own.items() if value is not None}}

    def __str__(self) -> str:
        parts = [self.trainer and self.trainer.upper(), self.quantization != "none" and self.quantization, self.recipe]
        parts += [self.attention, self.optimizer, self.compile and "compiled"]
        return ", ".join(str(part) for part in parts if part)


def choose(trial: Trial) -> tuple[RehearsalSetting, dict[str, str]]:
    """The setting to run, and the job facts that it leaves out, each with its reason."""
    job, device = trial.job, trial.device
    own_loop = not trial.imports(TRAINER)
    left_out = {}
    for key, value in job.items():
        if own_loop and key in _OF_THE_TRAINER:
            if value is not False and (key, value) != ("gradient_accumulation", 1):
                left_out[key] = "the job has a training loop of its own"
        elif reason := _obstacle(key, trial):
            left_out[key] = reason
    run = {key: value for key, value in job.items() if key not in left_out}
    trainer = None if own_loop else _trl_trainer(trial, run)
    if trainer and "trainer" not in job:
        left_out["framework"] = "its trainer is not known, so SFT stood in; name it with --set trainer=NAME"
    optimizer = str(run.get("optimizer", "")).lower()
    setting = RehearsalSetting(
        _recipe(trial, run),
        device,
        quantization=run.get("quantization", "none"),
        trainer=trainer,
        gradient_accumulation=min(run.get("gradient_accumulation", 1), 2),
        attention=run.get("attention") if release(transformers) >= (4, 36) else None,  # eager was all there was
        optimizer=_OPTIMIZERS.get(optimizer, optimizer) or None,
        device_map=run.get("device_map"),
        compile=run.get("compile", False),
        private_facts=trial.private_facts,
        own_loop=own_loop,
    )
    return setting, left_out


def _trl_trainer(trial: Trial, run: dict[str, Any]) -> str | None:
    """Which of TRL's trainers to run, or None for the plain Trainer."""
    framework, on_trl = trial.job.get("framework"), trial.framework["on_trl"]
    if not installed("trl"):
        return None
    if "trainer" not in trial.job:
        return "sft" if on_trl else None
    trainer: str | None = run.get("trainer")
    if trainer == "sft" and not on_trl and (framework or "trl" in trial.libraries):
        return None  # supervised fine-tuning needs no TRL
    return trainer


def _recipe(trial: Trial, run: dict[str, Any]) -> Recipe:
    """What the job leaves unknown gets the benefit of the doubt."""
    job, device = trial.job, trial.device
    defaults = {"peft": "lora" if installed("peft") else "none"}
    if run.get("attention", "").startswith("flash"):  # it takes 16-bit inputs only
        half = next(each for each in (job.get("precision"), job.get("weights_dtype")) if each in ("fp16", "bf16"))
        defaults.update(precision=half, weights_dtype=half)
    half_weights = trial.framework["half_weights"] and trial.framework["import_first"] in sys.modules
    if half_weights:  # the framework's patched trainers refuse a precision that differs from the weights'
        stated = [each for each in (job.get("precision"), job.get("weights_dtype")) if each in ("fp16", "bf16")]
        before_ampere = device == "cuda" and not torch.version.hip and torch.cuda.get_device_capability() < (8, 0)
        half = stated[0] if stated else "fp16" if before_ampere else "bf16"
        defaults.update(precision=half, weights_dtype=half)
    recipe = Recipe.of(job, **defaults)
    # Stepping fp16 weights fails with a scaler and gives NaN without one, so it is tried only if both are stated.
    unsure_of_fp16 = recipe.weights_dtype == "fp16" and not run.keys() >= {"precision", "weights_dtype"}
    return recipe._replace(
        gradient_checkpointing=job.get("gradient_checkpointing", False),
        fp32_trainable=recipe.fp32_trainable or unsure_of_fp16 or half_weights,
    )


def _obstacle(key: str, trial: Trial) -> str | None:
    job, device = trial.job, trial.device
    value = job[key]
    if key == "framework":
        return "trl is not installed" if value == "trl" and not installed("trl") else trial.framework["not_covered"]
    if value in ("other", "fp8") and key not in ("model", "model_type", "optimizer", "distributed"):
        return "no probe covers it"
    if key == "quantization" and value != "none":
        return why_not(value, device) if value in ("4bit", "8bit") else "it needs a really quantized checkpoint"
    if key == "trainer" and value != "sft" and trial.framework["own_trainers"]:
        return "the framework has a trainer of its own"
    if key == "trainer" and value != "sft" and not installed("trl"):
        return "trl is not installed"
    if key == "attention":
        if value.startswith("flash") and device == "cpu":
            return "it needs a GPU"
        if value != "eager" and release(transformers) < (4, 36):
            return "this transformers has no attn_implementation"
        if value.startswith("flash") and not {job.get("precision"), job.get("weights_dtype")} & {"fp16", "bf16"}:
            return "it needs the job's precision to be known as fp16 or bf16"
        if value.startswith("flash") and not installed("flash_attn" if value.endswith("2") else "flash_attn_interface"):
            return "FlashAttention is not installed, and no kernel is downloaded"
    if key == "optimizer":
        return _optimizer_obstacle(_OPTIMIZERS.get(value.lower(), value.lower()), trial)
    if key == "device_map" and value not in ("auto", "balanced", "sequential", "cpu" if device == "cpu" else "cuda"):
        return "probes use one device"
    if key == "compile" and value and not hasattr(torch, "compile"):
        return "this torch has no compiler"
    return None


def _optimizer_obstacle(name: str, trial: Trial) -> str | None:
    job, device = trial.job, trial.device
    known = name in [each.value for each in transformers.training_args.OptimizerNames]
    if not known and (job.get("distributed") == "deepspeed" or "zero_stage" in job):
        return "DeepSpeed builds it, and no probe covers its own optimizers"
    # Where the name goes straight to the Trainer, an unknown one must fail here as well.
    if not known and not trial.framework["passes_optimizer"]:
        return "the Trainer has no optimizer of that name"
    if re.search("galore|apollo|lomo|schedule_free", name):
        return "it needs settings that are no job facts"
    if device == "cpu" and re.search("apex|xla|npu", name):
        return "it needs a GPU"
    if device == "cpu" and "fused" in name and release(torch) < (2, 4):
        return "it needs a GPU"
    if known and "torch" not in name and re.search("8bit|32bit|bnb|paged", name) and installed("bitsandbytes"):
        import bitsandbytes

        return "on this version it needs a GPU" if device == "cpu" and release(bitsandbytes) < (0, 50) else None
    return None
