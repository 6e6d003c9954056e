"""Telling whose a config is, and reading it in that program's dialect."""

import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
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


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.dictionaries(KEYS, VALUES, max_size=6))
def test_any_config_is_checked_or_refused(config):
    with suppress(EnvdoctorError):
        check("accelerate==1.13.0", job=write("job.json", json.dumps(config)))
