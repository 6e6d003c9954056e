"""Trainers' configs, their ranks and defaults, and what a broken one is told."""

import json
import re
import time
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from envdoctor import EnvdoctorError
from envdoctor.frameworks import FRAMEWORKS
from envdoctor.jobs.configs import accelerate, deepspeed
from envdoctor.jobs.configs.dialects import dialect_of, read_with
from envdoctor.jobs.configs.documents import parse_document
from tests.support.jobs import (
    KEYS,
    VALUES,
    check,
    gaps,
    holds,
    write,
)

TRL = "model_name_or_path: org/model\npacking: true\n"
ZERO3 = '{"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}}, "bf16": {"enabled": "auto"}}'


@pytest.mark.parametrize(
    ("config", "facts"),
    [
        (ZERO3, "distributed=deepspeed zero_stage=3 offload=true precision=?"),
        ('// mine\n{\n\t// why\n\t"fp16": {"enabled": true},\n}', "precision=fp16 zero_stage=0"),
        (
            "base_model: m\nadapter: qlora\nbf16: auto\nflash_attention: true\nrl: dpo\n"
            "gradient_checkpointing: offload",
            "framework=axolotl peft=lora quantization=4bit precision=? attention=flash_attention_2 trainer=dpo "
            "gradient_checkpointing=true",
        ),
        (
            "base_model: m\nadapter:\nfsdp_version: 2\nfsdp_config: {offload_params: true}",
            "peft=none distributed=fsdp2",
        ),
        ("base_model: m\ndeepspeed: {zero_optimization: {stage: 1}}", "distributed=deepspeed zero_stage=1"),
        (
            "model_name_or_path: m\nstage: dpo\ntemplate: x\nuse_dora: true\nquantization_bit: 8\nflash_attn: fa2",
            "framework=llamafactory trainer=dpo peft=dora quantization=8bit gradient_checkpointing=true",
        ),
        ("finetuning_type: full\nquantization_bit: 2\nquantization_method: hqq", "peft=none quantization=other"),
        (
            f"{TRL}use_peft: true\nuse_dora: true\nload_in_4bit: true\nattn_implementation: kernels/x\ndtype: auto",
            "framework=trl peft=dora quantization=4bit attention=other weights_dtype=?",
        ),
        (f"{TRL}fsdp: full_shard offload\ntorch_compile_mode: default", "distributed=fsdp offload=true compile=true"),
        ("model_name_or_path: org/model-GPTQ", "framework=? quantization=?"),
        (
            "model: {_component_: torchtune.models.x.qlora_x}\ndtype: bf16\nbatch_size: ${n}",
            "framework=torchtune peft=lora quantization=4bit precision=bf16 batch_size=?",
        ),
        ("base: &b {bf16: true}\n<<: *b\nbase_model: m", "precision=bf16"),
        ("```yaml\nbase_model: m\nfp16: true\n```\n", "precision=fp16"),
    ],
)
def test_configs_are_recognised_by_content(config, facts):
    holds(check(job=write("config", config)), facts)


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


@pytest.mark.parametrize("indent", ["\t", "\u00a0\u00a0"])
def test_stray_whitespace_is_read_as_it_looks_and_reported(indent):
    answer = check(job=write("job.yaml", f"distributed_type: FSDP\nfsdp_config:\n{indent}fsdp_version: 2"))
    holds(answer, "distributed=fsdp2")
    assert [each.evidence[0][:16] for each in answer.findings if "whitespace" in each.id] == ["job.yaml, line 3"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("debug: false\ndistributed_type: FDSP", "line 2: unknown distributed_type 'FDSP'. Did you mean 'FSDP'"),
        ("distributed_type:", "line 1: distributed_type needs a value"),
        ("compute_environment: LOCAL_MACHINE", "line 1: .* no distributed_type"),
        ("model_name_or_path: m\nbf16: ture", "line 2: bf16 must be true or false"),
        ("base_model: m\noptimizer: \u201cadamw\u201d", "line 2: .* curly quotes"),
        ("base_model: m\nday: 2024-13-01", "line 2: day has a value"),
        ('{"zero_optimization": {\n"stage": 5}}', "line 2: zero_stage must be"),
        ('{"zero_optimization": {\n"stage": 2\n"x": 1}}', "line 3: not valid JSON"),
        ("a:\n      b: 1\n\tc: 2", "line 3: indented with a tab"),
        pytest.param("a: " + "[" * 100_000, "line 1: .*nest", id="deep"),
    ],
)
def test_a_broken_config_is_a_gap_with_file_line_and_cause(config, message):
    answer = check(job=write("job.yaml", config))
    assert re.search(f"job.yaml.* {message}", gaps(answer))
    assert answer.verdict == "incomplete"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("base_model: m\nloop: &a [*a]", "line 2: more than the limit"),
        pytest.param("#" * 5 * 2**20, "larger than the limit of 4 MiB", id="large"),
    ],
)
def test_a_config_past_a_limit_is_refused(config, message):
    with pytest.raises(EnvdoctorError, match=f"job.yaml.* {message}"):
        check(job=write("job.yaml", config))


@pytest.mark.parametrize("level", ["[{}]", "{{<<: [{}]}}"])
def test_an_alias_bomb_is_refused_at_once(level):
    lines = ["a0: &a0 {x: 1}", *(f"a{n + 1}: &a{n + 1} " + level.format(f"*a{n}, " * 9) for n in range(30))]
    started = time.monotonic()
    with pytest.raises(EnvdoctorError, match="aliases"):
        parse_document("\n".join(lines), "bomb.yaml")
    assert time.monotonic() - started < 1


@given(st.text("ab:-[]{}&*!<|>?#'\"\n\t \u00a0,1%\x01", max_size=40))
def test_any_text_is_read_or_refused(text):
    with suppress(EnvdoctorError):
        parse_document(text, "job.yaml")


@given(st.dictionaries(KEYS, VALUES, min_size=1, max_size=8))
def test_every_dialect_reads_json_and_yaml_alike_or_refuses(config):
    for read in (*(dialect_of(framework).read for framework in FRAMEWORKS), accelerate.read, deepspeed.read):
        with suppress(EnvdoctorError):
            texts = json.dumps(config, indent="\t"), yaml.safe_dump(config, sort_keys=False)
            first, second = (read_with(read, parse_document(text, "job").settings).job for text in texts)
            assert replace(first, sources={}) == replace(second, sources={})  # their lines differ


def test_a_config_cannot_pass_for_what_a_script_was_seen_to_do():
    config = write("job.yaml", 'learning_rate: 1\n"@framework": trl\n"@distributed": fsdp\n')
    assert check(job=config).job == {}
