"""Configs that `accelerate launch` refuses."""

import pytest

from tests.support.cli import finding, problems
from tests.support.jobs import (
    check,
    check_live,
    stands,
    troubles,
    write,
)

SINGLE = "distributed_type: 'NO'\n"
ACCELERATE_CASES = [
    (SINGLE + "fp16: false\ndowncast_bf16: 'no'\ngpu_ids: '0'", None),
    (SINGLE + "num_proceses: 1", "accelerate-unknown-key"),
    (SINGLE + "mixed_precision: no", "accelerate-unquoted-value"),
    (SINGLE + "gpu_ids: 0", "accelerate-unquoted-value"),
    ("distributed_type: NO", "accelerate-processes-missing"),
    ("distributed_type: NO\nnum_processes: 1", None),
    ("distributed_type: 'no'\nnum_processes: 1", "accelerate-invalid-value"),
    (
        "distributed_type: FSDP\nnum_processes: 1\nfsdp_config: {version: 2, fsdp_reshard_after_forward: FULL_SHARD}",
        "accelerate-invalid-value",
    ),
    (
        "distributed_type: DEEPSPEED\nnum_processes: 1\ndeepspeed_config: {deepspeed_config_file: d, zero_stage: 2}",
        "accelerate-deepspeed-set-twice",
    ),
]


@pytest.mark.parametrize(("config", "expected"), ACCELERATE_CASES)
def test_what_accelerate_refuses(config, expected):
    found = troubles(check_live(job=write("a.yaml", config)))
    about_config = {finding_id: found[finding_id] for finding_id in found if finding_id.startswith("accelerate-")}
    assert about_config == ({expected: "error"} if expected else {})


def test_a_paste_is_judged_by_version():
    config = write("a.yaml", SINGLE + "mixed_precision: no\nipex_config: {}\nfuture: 1")
    assert troubles(check(job=config)) == {}
    assert troubles(check("accelerate==0.33.0", job=config)) == {}
    assert set(troubles(check("accelerate==1.12.0", job=config))) == {"accelerate-unquoted-value"}
    assert "accelerate-unknown-key" in troubles(check("accelerate==1.13.0", job=config))


def test_an_assumed_config_only_warns(venv):
    venv.add_torch("2.3.1+cpu").add("accelerate", "1.2.1")
    write("huggingface/accelerate/default_config.yaml", SINGLE + "gpu_ids: 0")
    answer = venv.report()
    assert problems(answer) == {"accelerate-unquoted-value": "warning"}
    assert "default_config.yaml, line 2" in finding(answer, "accelerate-unquoted-value")["evidence"][0]
    assert "started with `accelerate launch`" in finding(answer, "accelerate-unquoted-value")["condition"]


@pytest.mark.parametrize(
    ("command", "severity"),
    [(None, "warning"), ("accelerate launch t.py", "error"), ("accelerate launch --num_processes 2 t.py", None)],
)
def test_the_count_of_processes_may_be_a_flag(command, severity):
    job = write("accelerate.yaml", "distributed_type: MULTI_GPU")
    answer = check("accelerate==1.6.0", job=job, command=command or ())
    assert troubles(answer).get("accelerate-processes-missing") == severity


def test_an_accelerate_config_is_only_assumed_under_another_launcher():
    job = write("accelerate.yaml", "distributed_type: 'NO'\nmixed_precision: fp16\ngpu_ids: 0")
    answer = check("accelerate==1.6.0", job=job, command="python t.py")
    stands(answer, "precision=fp16~")
    assert troubles(answer).get("accelerate-unquoted-value") == "warning"
