"""Training on several ranks, each with its own data. Every strategy returns its outputs for one common batch."""

from __future__ import annotations

import functools
import importlib
import os
from typing import Any

import torch
import torch.distributed as distributed
import transformers

from ..support.models import DTYPES, adapt
from ..support.steps import logits, take_steps
from ..support.trial import accepted, expect
from . import data
from .loading import load, load_base
from .setting import RehearsalSetting

_STEPS = 3


def _ddp(setting: RehearsalSetting, job: dict[str, Any]) -> Any:
    model = load(setting)
    if setting.own_loop:
        gpus = [torch.cuda.current_device()] if setting.device == "cuda" else None
        together = torch.nn.parallel.DistributedDataParallel(model, device_ids=gpus, find_unused_parameters=True)
        return _train_by_hand(together, setting)
    from ..support.trainer import fit
    from .trainers import make_trainer

    name = distributed.get_backend()
    backend = accepted(transformers.TrainingArguments, ddp_backend=name) or {"xpu_backend": name}
    unused: dict[str, Any] = {"ddp_find_unused_parameters": False} if setting.recipe.gradient_checkpointing else {}
    trainer = make_trainer(model, setting, output_dir="ranks", max_steps=_STEPS, **backend, **unused)
    expect(fit(trainer, setting.device, setting.recipe.precision).taken, "the Trainer's steps moved no weight")
    wrapped = isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel)
    expect(wrapped, "the Trainer did not wrap the model in DistributedDataParallel")
    return logits(model, setting.device, setting.recipe.precision)


def _load_for_sharding(setting: RehearsalSetting, job: dict[str, Any]) -> Any:
    """In one dtype throughout, which sharding needs. Under RAM-efficient loading only rank 0 has real weights."""
    setting = setting._replace(device_map=None)
    storage = setting.private_facts.get("quant_storage", setting.recipe.weights_dtype)
    model = load_base(setting, storage=storage)
    if job.get("cpu_ram_efficient_loading"):
        reference = model
        os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_CPU_RAM_EFFICIENT_LOADING="true")
        model = _filled_from_rank_0(setting, storage, reference)
    torch.manual_seed(0)
    model = adapt(model, setting.recipe._replace(fp32_trainable=False))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.to(setting.device, DTYPES[setting.recipe.weights_dtype])
    return model


def _filled_from_rank_0(setting: RehearsalSetting, storage: str, reference: Any) -> Any:
    """Load as the launcher's setting makes transformers load, then send rank 0's weights to all, as FSDP would."""
    model = load_base(setting if setting.quantization != "none" else setting._replace(device="cpu"), storage=storage)
    sent = dict(model.named_parameters())
    for name, parameter in reference.named_parameters():
        value = (sent[name] if distributed.get_rank() == 0 else torch.zeros_like(parameter.data)).data.to(
            setting.device
        )
        distributed.broadcast(value, 0)
        # Compared as bytes: 4-bit weights packed into floats may spell NaN.
        same = torch.equal(value.flatten().view(torch.uint8), parameter.data.flatten().view(torch.uint8))
        expect(same, f"RAM-efficient loading gave rank 0 wrong weights for {name}")
    return reference


def _layers(model: Any) -> set[type]:
    names = getattr(model, "_no_split_modules", None) or ()
    return {type(module) for module in model.modules() if type(module).__name__ in names}


def _fsdp(setting: RehearsalSetting, job: dict[str, Any]) -> Any:
    # The Trainer would quietly run DDP on a CPU, so the model is wrapped here.
    from torch.distributed.fsdp import FullyShardedDataParallel, wrap

    model = _load_for_sharding(setting, job)
    whole = sum(each.numel() for each in model.parameters())
    policy = functools.partial(wrap.transformer_auto_wrap_policy, transformer_layer_cls=_layers(model))
    device = torch.device("cpu") if setting.device == "cpu" else torch.cuda.current_device()
    model = FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=device, use_orig_params=True)
    expect(sum(each.numel() for each in model.parameters()) < whole, "FSDP left every weight on this rank")
    return _train_by_hand(model, setting)


def _fsdp2(setting: RehearsalSetting, job: dict[str, Any]) -> Any:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model = _load_for_sharding(setting, job)
    mesh, layers = init_device_mesh(setting.device, (distributed.get_world_size(),)), _layers(model)
    for module in [*(each for each in model.modules() if type(each) in layers), model]:
        fully_shard(module, mesh=mesh)
    expect(all(hasattr(each, "to_local") for each in model.parameters()), "FSDP2 left a weight unsharded")
    return _train_by_hand(model, setting)


def _deepspeed(setting: RehearsalSetting, job: dict[str, Any]) -> Any:
    import deepspeed

    stage, precision = job.get("zero_stage", 2), setting.recipe.precision
    if setting.device == "cpu":
        # A shortcut for CPU all-reduces that takes minutes to compile, and that no job on GPUs uses.
        importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None  # type: ignore[attr-defined]
    model = _load_for_sharding(setting, {}) if stage == 3 else load(setting._replace(device_map=None))
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_clipping": 1.0,
        "zero_optimization": {
            "stage": stage,
            "reduce_bucket_size": 10**5,
            "allgather_bucket_size": 10**5,
            "stage3_prefetch_bucket_size": 10**5,
            "stage3_param_persistence_threshold": 0,
        },
        "fp16": {"enabled": precision == "fp16", "initial_scale_power": 7},
        "bf16": {"enabled": precision == "bf16"},
    }
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-2)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    expect(engine.zero_optimization_stage() == stage, "DeepSpeed is not at the job's ZeRO stage")
    expect(stage != 3 or all(hasattr(each, "ds_id") for each in model.parameters()), "ZeRO-3 left a weight unsharded")

    def step(loss: Any) -> None:
        engine.backward(loss)
        engine.step()

    return take_steps(engine, setting.device, "fp32", _own_batch(setting.device), step)  # the engine casts by itself


def _train_by_hand(model: Any, setting: RehearsalSetting) -> Any:
    return take_steps(model, setting.device, setting.recipe.precision, _own_batch(setting.device))


def _own_batch(device: str) -> dict[str, Any]:
    own = data.rows(2 * distributed.get_world_size())[distributed.get_rank() :: distributed.get_world_size()]
    return {key: value.to(device) for key, value in data.padded(own).items()}


STRATEGIES = {"ddp": _ddp, "fsdp": _fsdp, "fsdp2": _fsdp2, "deepspeed": _deepspeed}
