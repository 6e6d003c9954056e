"""The configs of LLaMA-Factory's second trainer."""

import pytest

from tests.support.jobs import (
    check,
    stands,
    write,
)

V1 = "model: m\ntrain_dataset: d.yaml\ncutoff_len: 64\nmodel_class: llm\n"
FSDP2 = "dist_config: {name: fsdp2}\n"


@pytest.mark.parametrize(
    ("version", "extra", "facts"),
    [
        ("0.9.5", FSDP2, "framework=llamafactory peft=none precision=bf16 weights_dtype=fp32 distributed=fsdp2"),
        ("0.9.5", "", "precision=? batch_size=1 gradient_checkpointing=true trainer=? model=m quantization=none"),
        ("0.9.4", FSDP2, "precision=fp32 gradient_checkpointing=?"),
        ("0.9.5", FSDP2 + "bf16: false\nglobal_batch_size: 8", "precision=fp32 gradient_accumulation=?"),
        ("0.9.5", "peft_config: {name: lora}\nquant_config: {name: bnb}", "peft=lora quantization=4bit"),
        ("0.9.5", "peft_config: {name: freeze}\nquant_config: {name: auto}", "peft=other quantization=none"),
        ("0.9.5", "quant_config: {name: auto, quantization_bit: 8}", "quantization=8bit"),
        ("0.9.5", "dist_config: {name: deepspeed, config_file: ds.json}", "distributed=deepspeed zero_stage=2"),
    ],
)
def test_llamafactorys_second_format(version, extra, facts):
    write("ds.json", '{"zero_optimization": {"stage": 2}}')
    job = write("job.yaml", V1 + extra)
    stands(check(f"llamafactory=={version}", job=job), facts)
    stands(check(f"llamafactory=={version}", command=f"USE_V1=1 llamafactory-cli train {job}"), facts)
