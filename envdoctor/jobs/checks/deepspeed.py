"""DeepSpeed values that contradict the trainer's."""

from collections.abc import Iterator
from contextlib import suppress

from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import Job, Value, spell
from envdoctor.model.settings import RawConfigs, Setting, text_in

_FACTS = {"gradient_accumulation_steps": "gradient_accumulation", "train_micro_batch_size_per_gpu": "batch_size"}
_ARGUMENTS = {
    "gradient_clipping": "max_grad_norm",
    "optimizer.params.lr": "learning_rate",
    "optimizer.params.eps": "adam_epsilon",
    "optimizer.params.weight_decay": "weight_decay",
    "scheduler.params.warmup_max_lr": "learning_rate",
}


def deepspeed_findings(setup: RawConfigs, job: Job) -> Iterator[Finding]:
    if job.facts.get("distributed") != "deepspeed" or not setup.deepspeed:
        return
    clashes = {
        key: (name, setting)
        for key, name, setting in _expected(setup, job)
        if None not in (theirs := _number(setup.deepspeed.get(key)), ours := _number(setting)) and theirs != ours
    }
    if not clashes:
        return
    # A script of the user's own may reconcile the two, or change a default unseen.
    stated = {
        key
        for key, (_, setting) in clashes.items()
        if setting.source.kind != "default" and not setting.assumed and not setup.deepspeed[key].assumed
    }
    if "processes" in job.assumed:
        stated.discard("train_batch_size")
    certain = setup.uses_trainer and bool(stated) and "distributed" not in job.assumed
    yield Finding(
        id="deepspeed-contradicts-trainer",
        severity="error" if certain else "warning",
        certainty="known" if certain else "likely",
        title="The DeepSpeed config contradicts the trainer's settings",
        explanation="The Trainer compares each explicit DeepSpeed value with its own, and raises ValueError "
        'where they differ. It fills in those that are "auto".',
        evidence=tuple(
            f"{key} is {setup.deepspeed[key].lower_text} in {setup.deepspeed[key].place}, "
            f"but {name}, from {setting.place}"
            for key, (name, setting) in clashes.items()
        ),
        fixes=(Fix(f'Set {", ".join(clashes)} to "auto" in the DeepSpeed config'),),
        sources=("https://huggingface.co/docs/transformers/deepspeed",),
    )


def _expected(setup: RawConfigs, job: Job) -> Iterator[tuple[str, str, Setting]]:
    """Each DeepSpeed key, the trainer's side of it in words, and the value that this calls for."""
    trainer, facts = setup.trainer_job, setup.trainer_job.facts
    resizes = text_in(setup.trainer, "auto_find_batch_size") == "true"
    for key, fact in _FACTS.items():
        if fact in facts and not (resizes and fact == "batch_size"):
            yield key, f"{fact}={facts[fact]}", _following_from(trainer, facts[fact], fact)
    # The Trainer compares its own two switches, which say nothing of fp8, or of a framework's pure_bf16.
    by_switches = facts.get("precision") in ("fp32", "fp16", "bf16") and "pure_bf16" not in setup.trainer
    for dtype in ("fp16", "bf16"):
        if by_switches and f"{dtype}_full_eval" not in setup.trainer:
            wanted = _following_from(trainer, facts["precision"] == dtype, "precision")
            yield f"{dtype}.enabled", f"precision={spell(facts['precision'])}", wanted
    if facts.keys() >= set(_FACTS.values()) and "processes" in job.facts and not resizes:
        total = int(facts["batch_size"]) * int(facts["gradient_accumulation"]) * int(job.facts["processes"])
        product = f"batch size x accumulation x processes is {total}"
        yield "train_batch_size", product, _following_from(trainer, total, *_FACTS.values())
    for key, argument in _ARGUMENTS.items():
        if setting := setup.trainer.get(argument):
            yield key, f"{argument}={setting.lower_text}", setting


def _following_from(trainer: Job, value: Value, *facts: str) -> Setting:
    """A value that is as certain as the least certain of the facts that it follows from."""
    sources = [trainer.sources[fact] for fact in facts]
    source = next((source for source in sources if source.kind == "default"), sources[0])
    return Setting(value, source, assumed=not trainer.assumed.isdisjoint(facts))


def _number(setting: Setting | None) -> float | None:
    """YAML reads 2e-5 as text, and every flag is text."""
    text = setting.lower_text if setting else ""
    with suppress(ValueError):
        return float({"true": "1", "false": "0"}.get(text, text))
    return None
