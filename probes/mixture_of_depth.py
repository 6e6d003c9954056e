"""Checks that a model converted by mixture-of-depth keeps training, as it routes fewer tokens with every step."""

import torch

from .toy.models import VOCABULARY, enable_checkpointing
from .worker.trial import Trial, expect, require

PROBE = {
    "order": 95,
    "after": ["backward"],
    "uses": "transformers",
    "when": {"packages": {"mixture-of-depth": "*"}},
    "default": False,
}
_STEPS = 60  # its last known failure comes at the fiftieth


def run(trial: Trial) -> str:
    require("MoD", "transformers")
    from .toy.architecture import tiny_model

    job, device = trial.job, trial.device
    model, _ = tiny_model(trial)
    size, length = min(job.get("batch_size", 1), 2), min(job.get("sequence_length", 32), 32)
    checkpointing = job.get("gradient_checkpointing", False)
    trial.report_exercised(
        model_type=model.config.model_type,
        batch_size=job.get("batch_size", size),
        sequence_length=job.get("sequence_length", length),
        gradient_checkpointing=checkpointing,
    )
    from MoD import apply_mod_to_hf

    model.config.architectures = [type(model).__name__]
    model.config.use_cache = False
    model = apply_mod_to_hf(model).to(device).train()
    if checkpointing:
        enable_checkpointing(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    tokens = torch.randint(3, VOCABULARY, (size, length), device=device)
    losses = []
    for step in range(1, _STEPS + 1):
        trial.enter_stage("train", f"at step {step}")
        loss = model(input_ids=tokens, labels=tokens).loss
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        expect(
            torch.isfinite(loss) and torch.isfinite(norm),
            "loss-or-gradient-not-finite",
            "the loss or a gradient is not finite",
        )
        optimizer.step()
        losses.append(loss.item())
    expect(losses[-1] < losses[0], "loss-did-not-fall", "the loss did not fall")
    return f"tiny {model.config.model_type}, converted; {_STEPS} steps"
