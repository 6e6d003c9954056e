"""Trains on one rank with DDP, FSDP, FSDP2 or DeepSpeed.

Each rank trains on its own data. Every strategy returns the logits of one common batch, on which the ranks must agree.
"""

from __future__ import annotations

import functools
import importlib
import os
from typing import Any

import torch
import torch.distributed as distributed
import transformers

from ..toy import data
from ..toy.models import DTYPES, adapt
from ..toy.training import logits, train_and_evaluate
from ..worker.trial import accepted_options, expect
from .loading import load, load_base
from .setting import RehearsalSetting

_STEPS = 3


def _ddp(setting: RehearsalSetting, job: dict[str, Any]) -> Any:
    model = load(setting)
    if setting.own_loop:
        gpus = [torch.cuda.current_device()] if setting.device == "cuda" else None
        ddp_model = torch.nn.parallel.DistributedDataParallel(model, device_ids=gpus, find_unused_parameters=True)
        return _train_without_trainer(ddp_model, setting)
    from ..toy.trainer import fit
    from .trainers import make_trainer

    name = distributed.get_backend()
    backend = accepted_options(transformers.TrainingArguments, ddp_backend=name) or {"xpu_backend": name}
    unused: dict[str, Any] = {"ddp_find_unused_parameters": False} if setting.recipe.gradient_checkpointing else {}
    trainer = make_trainer(model, setting, output_dir="ranks", max_steps=_STEPS, **backend, **unused)
    history = fit(trainer, setting.device, setting.recipe.precision)
    expect(history.steps_taken, "weights-unchanged", "the Trainer's steps moved no weight")
    wrapped = isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel)
    expect(wrapped, "ddp-not-used", "the Trainer did not wrap the model in DistributedDataParallel")
    return logits(model, setting.device, setting.recipe.precision)


def _load_for_sharding(setting: RehearsalSetting, job: dict[str, Any]) -> Any:
    """Returns the adapted model in one dtype throughout, which sharding needs."""
    setting = setting._replace(device_map=None)
    storage = setting.private_facts.get("quant_storage", setting.recipe.weights_dtype)
    model = load_base(setting, storage=storage)
    if job.get("cpu_ram_efficient_loading"):
        os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_CPU_RAM_EFFICIENT_LOADING="true")
        _check_ram_efficient_loading(setting, storage, reference=model)
    torch.manual_seed(0)
    model = adapt(model, setting.recipe._replace(fp32_trainable=False))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.to(setting.device, DTYPES[setting.recipe.weights_dtype])
    return model


def _check_ram_efficient_loading(setting: RehearsalSetting, storage: str, reference: Any) -> None:
    """Loads with real weights on rank 0 only, broadcasts them as FSDP would, and compares them with the reference."""
    model = load_base(setting if setting.quantization != "none" else setting._replace(device="cpu"), storage=storage)
    loaded = dict(model.named_parameters())
    for name, parameter in reference.named_parameters():
        source = loaded[name] if distributed.get_rank() == 0 else torch.zeros_like(parameter.data)
        value = source.data.to(setting.device)
        distributed.broadcast(value, 0)
        # Compared as bytes: 4-bit weights packed into floats may spell NaN.
        same = torch.equal(value.flatten().view(torch.uint8), parameter.data.flatten().view(torch.uint8))
        expect(same, "ram-efficient-loading-wrong", f"RAM-efficient loading gave rank 0 wrong weights for {name}")


def _layer_classes(model: Any) -> set[type]:
    """Returns the classes of the model's transformer layers, which are the units of sharding."""
    names = getattr(model, "_no_split_modules", None) or ()
    return {type(module) for module in model.modules() if type(module).__name__ in names}


def _parameter_count(model: Any) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _fsdp(setting: RehearsalSetting, job: dict[str, Any]) -> Any:
    # The Trainer would quietly run DDP on a CPU, so the model is wrapped here.
    from torch.distributed.fsdp import FullyShardedDataParallel, wrap

    model = _load_for_sharding(setting, job)
    unsharded_size = _parameter_count(model)
    policy = functools.partial(wrap.transformer_auto_wrap_policy, transformer_layer_cls=_layer_classes(model))
    device = torch.device("cpu") if setting.device == "cpu" else torch.cuda.current_device()
    model = FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=device, use_orig_params=True)
    expect(_parameter_count(model) < unsharded_size, "weights-not-sharded", "FSDP left every weight on this rank")
    return _train_without_trainer(model, setting)


def _fsdp2(setting: RehearsalSetting, job: dict[str, Any]) -> Any:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model = _load_for_sharding(setting, job)
    mesh = init_device_mesh(setting.device, (distributed.get_world_size(),))
    layer_classes = _layer_classes(model)
    layers = [module for module in model.modules() if type(module) in layer_classes]
    for module in [*layers, model]:
        fully_shard(module, mesh=mesh)
    sharded = all(hasattr(parameter, "to_local") for parameter in model.parameters())
    expect(sharded, "weights-not-sharded", "FSDP2 left a weight unsharded")
    return _train_without_trainer(model, setting)


def _deepspeed(setting: RehearsalSetting, job: dict[str, Any]) -> Any:
    import deepspeed

    stage, precision = job.get("zero_stage", 2), setting.recipe.precision
    if setting.device == "cpu":
        # Turns off a shortcut for CPU all-reduces that takes minutes to compile, and that no job on GPUs uses.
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
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=1e-2)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    expect(engine.zero_optimization_stage() == stage, "zero-stage-wrong", "DeepSpeed is not at the job's ZeRO stage")
    if stage == 3:
        sharded = all(hasattr(parameter, "ds_id") for parameter in model.parameters())
        expect(sharded, "weights-not-sharded", "ZeRO-3 left a weight unsharded")

    def step(loss: Any) -> None:
        engine.backward(loss)
        engine.step()

    # The engine casts by itself, so it needs no autocast.
    return train_and_evaluate(engine, setting.device, "fp32", _rank_batch(setting.device), step)


def _train_without_trainer(model: Any, setting: RehearsalSetting) -> Any:
    return train_and_evaluate(model, setting.device, setting.recipe.precision, _rank_batch(setting.device))


def _rank_batch(device: str) -> dict[str, Any]:
    rank, world_size = distributed.get_rank(), distributed.get_world_size()
    examples = data.rows(2 * world_size)[rank::world_size]
    return {key: value.to(device) for key, value in data.padded(examples).items()}


STRATEGIES = {"ddp": _ddp, "fsdp": _fsdp, "fsdp2": _fsdp2, "deepspeed": _deepspeed}
