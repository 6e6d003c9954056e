"""Chooses the settings of one tiny fine-tune."""

from __future__ import annotations

from typing import Any, NamedTuple

_DTYPES = ("fp32", "fp16", "bf16")
_METHODS = {
    "none": "full fine-tuning",
    "lora": "LoRA",
    "dora": "DoRA",
    "prefix": "prefix tuning",
    "prompt": "prompt tuning",
    "ia3": "IA3",
}


class Recipe(NamedTuple):
    """The settings of one tiny fine-tune."""

    precision: str
    weights_dtype: str
    peft: str
    gradient_checkpointing: bool
    fp32_trainable: bool  # the trainable weights are cast to fp32, whatever `weights_dtype` is

    @classmethod
    def for_job(cls, job: dict[str, Any], **defaults: Any) -> Recipe:
        """Takes each setting from the job, else from `defaults`, else from what the libraries recommend."""

        def pick(key: str, supported: Any, fallback: Any) -> Any:
            return job[key] if job.get(key) in supported else defaults.get(key, fallback)

        peft = pick("peft", _METHODS, "lora")
        is_sharded = job.get("distributed") in ("deepspeed", "fsdp", "fsdp2") or "zero_stage" in job
        return cls(
            precision=pick("precision", _DTYPES, "fp32"),
            weights_dtype=pick("weights_dtype", _DTYPES, "fp32"),
            peft=peft,
            # Prefixes and checkpointing rarely go together; only the prefix probe tries both.
            gradient_checkpointing=peft != "prefix" and pick("gradient_checkpointing", (True, False), False),
            # Sharding engines keep fp32 copies, and k-bit preparation casts, so such jobs never step fp16 weights.
            fp32_trainable=is_sharded or job.get("quantization", "none") != "none",
        )

    @property
    def is_all_fp32(self) -> bool:
        return self.precision == self.weights_dtype == "fp32"

    def facts(self) -> dict[str, object]:
        """Returns the settings that are job facts."""
        facts = self._asdict()
        del facts["fp32_trainable"]
        return facts

    def __str__(self) -> str:
        parts = [_METHODS[self.peft], self.precision]
        if self.weights_dtype != "fp32":
            parts.append(f"{self.weights_dtype} weights")
        if self.gradient_checkpointing:
            parts.append("checkpointing")
        return ", ".join(parts)
