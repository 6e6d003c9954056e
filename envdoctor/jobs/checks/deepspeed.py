"""Finds the values in a DeepSpeed config that contradict the trainer's."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import Job, Value, spell
from envdoctor.model.settings import RawConfigs, Setting, text_in

# The job fact, or the trainer's argument, that each DeepSpeed key has to agree with.
_FACTS = {"gradient_accumulation_steps": "gradient_accumulation", "train_micro_batch_size_per_gpu": "batch_size"}
_ARGUMENTS = {
    "gradient_clipping": "max_grad_norm",
    "optimizer.params.lr": "learning_rate",
    "optimizer.params.eps": "adam_epsilon",
    "optimizer.params.weight_decay": "weight_decay",
    "scheduler.params.warmup_max_lr": "learning_rate",
}


class _Expectation(NamedTuple):
    """The value that the trainer's settings call for at one DeepSpeed key."""

    key: str
    reason: str  # the trainer's side, as evidence shows it
    setting: Setting


def deepspeed_findings(configs: RawConfigs, job: Job) -> Iterator[Finding]:
    if job.facts.get("distributed") != "deepspeed" or not configs.deepspeed:
        return
    deepspeed = configs.deepspeed
    clashes = [
        expected for expected in _expectations(configs, job) if _differ(deepspeed.get(expected.key), expected.setting)
    ]
    if not clashes:
        return
    # A script of the user's own may reconcile the two, or change a default unseen.
    is_stated = any(_is_stated(clash, deepspeed[clash.key], job) for clash in clashes)
    certain = configs.uses_trainer and is_stated and "distributed" not in job.assumed
    yield Finding(
        id="deepspeed-contradicts-trainer",
        severity="error" if certain else "warning",
        certainty="known" if certain else "likely",
        title="The DeepSpeed config contradicts the trainer's settings",
        explanation="The Trainer compares each explicit DeepSpeed value with its own, and stops with a ValueError "
        'where they differ. It fills in those that are "auto".',
        evidence=tuple(
            f"{key} is {deepspeed[key].lower_text} in {deepspeed[key].place}, but {reason}, from {setting.place}"
            for key, reason, setting in clashes
        ),
        fixes=(Fix(f'Set {", ".join(clash.key for clash in clashes)} to "auto" in the DeepSpeed config'),),
        sources=("https://huggingface.co/docs/transformers/deepspeed",),
    )


def _is_stated(clash: _Expectation, deepspeed_setting: Setting, job: Job) -> bool:
    """Whether the job itself states both sides of a clash, so that neither is a default or a guess."""
    if clash.key == "train_batch_size" and "processes" in job.assumed:
        return False
    return clash.setting.source.kind != "default" and not (clash.setting.assumed or deepspeed_setting.assumed)


def _expectations(configs: RawConfigs, job: Job) -> Iterator[_Expectation]:
    trainer, facts = configs.trainer_job, configs.trainer_job.facts
    finds_batch_size = text_in(configs.trainer, "auto_find_batch_size") == "true"
    for key, fact in _FACTS.items():
        if fact in facts and not (finds_batch_size and fact == "batch_size"):
            yield _Expectation(key, f"{fact}={facts[fact]}", _derived_setting(trainer, facts[fact], fact))
    # The Trainer compares its own two switches, which say nothing of fp8, or of a framework's pure_bf16.
    by_switches = facts.get("precision") in ("fp32", "fp16", "bf16") and "pure_bf16" not in configs.trainer
    for dtype in ("fp16", "bf16"):
        if by_switches and f"{dtype}_full_eval" not in configs.trainer:
            is_enabled = _derived_setting(trainer, facts["precision"] == dtype, "precision")
            yield _Expectation(f"{dtype}.enabled", f"precision={spell(facts['precision'])}", is_enabled)
    if facts.keys() >= set(_FACTS.values()) and "processes" in job.facts and not finds_batch_size:
        total = int(facts["batch_size"]) * int(facts["gradient_accumulation"]) * int(job.facts["processes"])
        reason = f"batch_size x gradient_accumulation x processes is {total}"
        yield _Expectation("train_batch_size", reason, _derived_setting(trainer, total, *_FACTS.values()))
    for key, argument in _ARGUMENTS.items():
        if setting := configs.trainer.get(argument):
            yield _Expectation(key, f"{argument}={setting.lower_text}", setting)


def _derived_setting(trainer: Job, value: Value, *facts: str) -> Setting:
    """A setting that is as certain as the least certain of the facts that it follows from."""
    sources = [trainer.sources[fact] for fact in facts]
    source = next((source for source in sources if source.kind == "default"), sources[0])
    return Setting(value, source, assumed=not trainer.assumed.isdisjoint(facts))


def _differ(first: Setting | None, second: Setting) -> bool:
    """Whether two settings are both numbers or switches, and not equal."""
    first_number, second_number = _number(first), _number(second)
    return first_number is not None and second_number is not None and first_number != second_number


def _number(setting: Setting | None) -> float | None:
    """A number or a switch as a float. It may be text: YAML reads 2e-5 so, and every flag is."""
    text = setting.lower_text if setting else ""
    with suppress(ValueError):
        return float({"true": "1", "false": "0"}.get(text, text))
    return None
