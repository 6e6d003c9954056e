"""A DeepSpeed config against the trainer's settings, where some facts are only assumed."""

import pytest
from msgspec.structs import replace

from envdoctor.jobs.checks.deepspeed import deepspeed_findings
from envdoctor.model.job import Job
from envdoctor.model.settings import RawConfigs, Setting
from envdoctor.model.source import Source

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
    setup = RawConfigs(deepspeed={key: Setting(8, Source("file", "ds.json"))}, trainer_job=TRAINER, uses_trainer=True)
    [clash] = deepspeed_findings(setup, replace(JOB, assumed=frozenset(assumed)))
    assert clash.severity == severity
