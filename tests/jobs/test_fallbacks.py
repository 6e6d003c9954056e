"""The defaults that fill in what a job leaves out."""

import pytest

from tests.support.jobs import (
    check,
    holds,
    write,
)

TRL = "model_name_or_path: org/model\npacking: true\n"


@pytest.mark.parametrize(
    ("version", "extra", "facts"),
    [
        ("0.18.2", "", "precision=fp32 gradient_checkpointing=false"),
        ("0.19.0", "", "precision=bf16 gradient_checkpointing=false"),
        ("1.20.0", "", "precision=bf16 gradient_checkpointing=true weights_dtype=fp32 peft=none quantization=none"),
        ("1.20.0", "fp16: true", "precision=fp16"),
        ("1.20.0", "bf16: false\nactivation_checkpointing: false", "precision=fp32 gradient_checkpointing=false"),
    ],
)
def test_defaults_follow_the_installed_version(version, extra, facts):
    holds(check(f"trl=={version}", job=write("job.yaml", TRL + extra)), facts)


def test_a_default_names_its_version_and_yields_to_any_statement():
    job = write("job.yaml", TRL)
    assert check("trl==1.20.0", job=job).job_sources["precision"] == "trl 1.20 default"
    launcher = write("launch.yaml", "distributed_type: 'NO'\nmixed_precision: fp16")
    holds(check("trl==1.20.0", job=[job, launcher]), "precision=fp16")
    holds(check(job=job), "precision=?")


@pytest.mark.parametrize(("version", "expected"), [("5.9.0", "fsdp"), ("5.10.0", "fsdp2")])
def test_the_trainers_fsdp_version(version, expected):
    holds(check(f"transformers=={version}", job=write("job.yaml", f"{TRL}fsdp: true")), f"distributed={expected}")
