"""Training through the installed Trainer, whatever its version."""

from __future__ import annotations

import math
import os
import sys
from typing import Any

import torch
import transformers

from .models import batch
from .steps import LOW_LOSS_SCALE, snapshot
from .trial import accepted, expect


class Steps(transformers.TrainerCallback):  # type: ignore[misc]
    """The trainable weights at the start of training and after each step, by the step's number."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.weights: dict[int, Any] = {}

    def on_step_end(self, _arguments: Any, state: Any, *_: Any, **__: Any) -> None:
        self.weights[state.global_step] = snapshot(self.model)
        expect(torch.isfinite(self.weights[state.global_step]).all(), "the weights are no longer finite")

    on_train_begin = on_step_end

    @property
    def taken(self) -> int:
        """How many steps really moved the weights: a scaler silently skips those that overflow."""
        history = list(self.weights.values())
        return sum(not torch.equal(before, after) for before, after in zip(history, history[1:]))


def training_arguments(kind: Any, device: str, precision: str, **options: Any) -> Any:
    """TrainingArguments, or one of TRL's subclasses, for a quiet run on one device."""
    _forget_earlier_trainers()
    if device == "cuda":
        spare_consumer_cards()
    on_cpu = accepted(kind, use_cpu=True) or {"no_cuda": True}
    usual = {
        "output_dir": "out",
        "per_device_train_batch_size": 2,
        "learning_rate": 1e-2,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 1.0,
        "fp16": precision == "fp16" and device != "cpu",
        "bf16": precision == "bf16",
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "logging_nan_inf_filter": False,
        "remove_unused_columns": False,
        "dataloader_pin_memory": False,
    }
    arguments = kind(**{**usual, **(on_cpu if device == "cpu" else {}), **options})
    arguments._n_gpu = min(arguments.n_gpu, 1)  # with several, Trainer would wrap the model in DataParallel
    return arguments


def precision_of(trainer: Any, asked: str) -> str:
    """What the trainer really computes in. Some frameworks' trainers turn mixed precision on when nobody has."""
    if trainer.args.bf16:
        return "bf16"
    return "fp16" if trainer.args.fp16 else asked


def fit(trainer: Any, device: str, precision: str, **options: Any) -> Steps:
    """Train, with a real scaler under fp16."""
    if precision_of(trainer, precision) == "fp16":
        if device == "cpu":
            _add_cpu_scaler(trainer)
        scaler = scaler_of(trainer)
        expect(scaler is not None and scaler.is_enabled(), "fp16 is on, and the Trainer has no gradient scaler")
        scaler._init_scale = LOW_LOSS_SCALE
    steps = Steps(trainer.model)
    trainer.add_callback(steps)
    loss = trainer.train(**options).training_loss
    expect(math.isfinite(loss), f"the training loss is {loss}")
    return steps


def train(model: Any, device: str, precision: str, batches: int, **options: Any) -> tuple[Any, int]:
    """A plain Trainer after its work, and the number of steps that it really took."""
    arguments = training_arguments(transformers.TrainingArguments, device, precision, **options)
    rows = batch("cpu", size=2 * batches)
    data = [{key: values[index] for key, values in rows.items()} for index in range(2 * batches)]
    trainer = transformers.Trainer(model=model, args=arguments, train_dataset=data)
    return trainer, fit(trainer, device, precision).taken


def scaler_of(trainer: Any) -> Any:
    return getattr(trainer, "scaler", None) or getattr(getattr(trainer, "accelerator", None), "scaler", None)


def spare_consumer_cards() -> None:
    """Do as `accelerate launch` does for several RTX 40 cards, or accelerate refuses to start at all."""
    import accelerate.utils

    if not getattr(accelerate.utils, "check_cuda_p2p_ib_support", lambda: True)():
        os.environ.setdefault("NCCL_P2P_DISABLE", "1")
        os.environ.setdefault("NCCL_IB_DISABLE", "1")


def _add_cpu_scaler(trainer: Any) -> None:
    """On a CPU the Trainer refuses fp16, or accepts it and then neither casts nor scales."""
    scaler = torch.amp.GradScaler("cpu")
    if hasattr(trainer, "accelerator"):
        trainer.accelerator.scaler = scaler
        trainer.accelerator.native_amp = True
        trainer.accelerator.state._mixed_precision = "fp16"
    else:  # before 4.30 the Trainer did its own scaling
        trainer.scaler = scaler
        trainer.do_grad_scaling = trainer.use_cpu_amp = True
        trainer.amp_dtype = torch.float16


def _forget_earlier_trainers() -> None:
    """accelerate keeps settings in singletons, and TrainingArguments in variables."""
    for name in [name for name in os.environ if name.startswith("ACCELERATE_")]:
        del os.environ[name]
    for name in ("AcceleratorState", "GradientState", "PartialState"):
        getattr(getattr(sys.modules.get("accelerate.state"), name, None), "_shared_state", {}).clear()
