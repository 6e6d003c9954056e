"""Putting one job together from several sources."""

from tests.support.cli import DATA, report, settings
from tests.support.jobs import (
    check,
    holds,
    write,
)

TRL = "model_name_or_path: org/model\npacking: true\n"
ZERO3 = '{"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}}, "bf16": {"enabled": "auto"}}'


def test_rank_does_not_depend_on_order():
    write("configs/zero.json", ZERO3)
    trainer = write("configs/job.yaml", f"{TRL}bf16: true\ndeepspeed: configs/zero.json")
    launcher = write(
        "a.yaml", "distributed_type: FSDP\nmixed_precision: fp16\nfsdp_config: {cpu_ram_efficient_loading: 1}"
    )
    for files in ([trainer, launcher], [launcher, trainer]):
        answer = check(job=files)
        holds(answer, "precision=bf16 distributed=deepspeed zero_stage=3 cpu_ram_efficient_loading=?")
        assert answer.job_sources["zero_stage"].endswith("zero.json")


def test_a_missing_file_leaves_a_gap():
    answer = check(job=write("job.yaml", f"{TRL}deepspeed: gone.json"))
    holds(answer, "distributed=deepspeed zero_stage=?")
    assert "gone.json, named in job.yaml, line 3" in answer.unchecked[0]


def test_set_outranks_the_config_and_each_fact_keeps_its_source():
    answer = report("--from", "-", "--job", DATA / "fsdp.yaml", *settings(precision="fp16"), stdin="torch==2.3.1")
    assert answer["job"]["precision"] == "fp16"
    assert answer["job_sources"]["precision"] == "--set"
    assert answer["job"]["distributed"] == "fsdp"
    assert answer["job_sources"]["distributed"].endswith("fsdp.yaml")
