"""The changes of settings that are offered to a job that does not fit."""

import pytest
from hypothesis import given

from envdoctor.memory.checks import memory_findings
from tests.support.memory import (
    JOB_FACTS,
    LONG_BATCH,
    LORA,
    MACHINES,
    MIXTURE_30B,
    QLORA,
    ZERO_2,
    gpus,
    job,
    severities,
    with_packages,
)


def test_no_fix_offers_what_the_machine_or_the_method_cannot_do():
    def offered(environment, facts):
        return [
            setting
            for problem in memory_findings(environment, job(facts))
            for fix in problem.fixes
            for setting in fix.set.items()
        ]

    assert ("offload", True) not in offered(gpus(40, host=12), ZERO_2)
    assert ("weights_dtype", "fp16") in offered(gpus(16, capability="7.5"), LORA | {"weights_dtype": "fp32"})
    prefix = offered(gpus(40), LONG_BATCH | {"peft": "prefix", "gradient_checkpointing": False})
    assert prefix
    assert ("gradient_checkpointing", True) not in prefix


@given(MACHINES, JOB_FACTS)
def test_every_fix_fits(environment, facts):
    for problem in memory_findings(environment, job(facts)):
        for fix in problem.fixes:
            if fix.set:
                assert severities(environment, job(facts | fix.set)) == {}


@pytest.mark.parametrize(("capability", "dtype"), [("3.7", "fp16"), ("7.5", "fp16"), ("8.0", "bf16"), ("12.0", "bf16")])
def test_bf16_is_offered_only_where_the_gpu_has_it(capability, dtype):
    [problem] = memory_findings(gpus(24, capability=capability), job(LORA | {"weights_dtype": "fp32"}))
    assert problem.fixes[0].set == {"weights_dtype": dtype, "precision": dtype}


def test_4_bits_are_not_offered_where_they_leave_the_experts_as_they_are():
    environment = with_packages(gpus(40), transformers="5.0.0")
    [problem] = memory_findings(environment, job(QLORA | {"quantization": "none"}, MIXTURE_30B))
    assert [fix.set for fix in problem.fixes if "quantization" in fix.set] == []
