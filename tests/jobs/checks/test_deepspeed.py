"""DeepSpeed values that contradict the trainer's."""

import json

import pytest
from msgspec.structs import replace

from envdoctor.jobs.checks.deepspeed import deepspeed_findings
from envdoctor.model.job import Job
from envdoctor.model.settings import RawConfigs, Setting
from envdoctor.model.source import Source
from tests.support.jobs import (
    check,
    troubles,
    write,
)
from tests.support.scripts import LLAMAFACTORY, STACK

TRAINER = Job.stated_by(Source("file", "train.yaml"), {"batch_size": 2, "gradient_accumulation": 2})
JOB = Job.stated_by(Source("file", "accelerate.yaml"), {"distributed": "deepspeed", "processes": 4})


@pytest.mark.parametrize(
    ("key", "assumed", "severity"),
    [
        ("train_batch_size", [], "error"),
        ("train_batch_size", ["processes"], "warning"),
        ("gradient_accumulation_steps", ["processes"], "error"),
        ("gradient_accumulation_steps", ["distributed", "processes"], "warning"),
    ],
)
def test_a_clash_that_rests_on_an_assumed_fact_is_only_a_warning(key, assumed, severity):
    configs = RawConfigs(deepspeed={key: Setting(8, Source("file", "ds.json"))}, trainer_job=TRAINER, uses_trainer=True)
    [clash] = deepspeed_findings(configs, replace(JOB, assumed=frozenset(assumed)))
    assert clash.severity == severity


@pytest.mark.parametrize(
    ("deepspeed_config", "severity"),
    [
        (
            {"bf16": {"enabled": "auto"}, "optimizer": {"params": {"lr": 0.00002}}, "gradient_accumulation_steps": 4},
            None,
        ),
        ({"fp16": {"enabled": True}}, "error"),
        ({"gradient_accumulation_steps": 2}, "error"),
        ({"optimizer": {"params": {"lr": 0.001}}}, "error"),
        ({"train_micro_batch_size_per_gpu": 1}, "warning"),
    ],
)
def test_deepspeed_against_the_trainer(deepspeed_config, severity):
    write("ds.json", json.dumps(deepspeed_config))
    job = "model_name_or_path: m\nbf16: true\nlearning_rate: 2e-5\ngradient_accumulation_steps: 4\ndeepspeed: ds.json"
    assert troubles(check(job=write("job.yaml", job))).get("deepspeed-contradicts-trainer") == severity


@pytest.mark.parametrize("name", ["job", "job-default", "trl 1.0 default", "--set"])
def test_the_name_of_a_file_changes_nothing(name):
    write("ds.json", json.dumps({"gradient_accumulation_steps": 8}))
    job = write(name, "model_name_or_path: m\ngradient_accumulation_steps: 4\ndeepspeed: ds.json")
    assert troubles(check(*STACK, job=job)).get("deepspeed-contradicts-trainer") == "error"


@pytest.mark.parametrize(
    ("extra", "deepspeed_config", "severity"),
    [
        ("fp8: true", {"bf16": {"enabled": True}}, None),
        ("", {"bf16": {"enabled": False}}, "error"),
        ("", {"gradient_accumulation_steps": 8}, "warning"),
    ],
)
def test_deepspeed_is_compared_with_what_the_trainer_compares(extra, deepspeed_config, severity):
    write("ds.json", json.dumps(deepspeed_config))
    answer = check(job=write("job.yaml", f"{LLAMAFACTORY}deepspeed: ds.json\n{extra}"))
    assert troubles(answer).get("deepspeed-contradicts-trainer") == severity
