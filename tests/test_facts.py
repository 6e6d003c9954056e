"""The table of job facts."""

import pytest

import envdoctor
from envdoctor.facts import ALL_FACTS, FACTS, needed_packages, parse_fact


@pytest.mark.parametrize("spec", ALL_FACTS.values(), ids=lambda spec: spec.name)
def test_a_row_agrees_with_itself(spec):
    assert bool(spec.choices) == (spec.type == "choice")
    assert set(spec.aliases.values()) <= set(spec.choices)
    assert set(spec.tolerated) & set(spec.choices) == set()
    if spec.off and spec.off.value is not None:
        assert spec.parse(spec.off.value) == spec.off.value


def test_bisection_has_one_order():
    costs = [spec.off.cost for spec in FACTS.values() if spec.off]
    assert sorted(costs) == sorted(set(costs))


@pytest.mark.parametrize("key", sorted(ALL_FACTS.keys() - FACTS.keys()))
def test_a_private_fact_cannot_be_set(key):
    with pytest.raises(envdoctor.EnvdoctorError, match="job fact"):
        parse_fact(key, 1)


@pytest.mark.parametrize(
    ("facts", "packages"),
    [
        ({"quantization": "4bit", "peft": "lora"}, ["bitsandbytes", "peft"]),
        ({"quantization": "gptq", "peft": "none"}, []),
        ({"optimizer": "paged_adamw_8bit"}, ["bitsandbytes"]),
        ({"optimizer": "adamw_torch_8bit"}, []),
        ({"framework": "torchtune", "quantization": "4bit", "peft": "lora"}, ["torchtune", "torchao"]),
        ({"framework": "other", "distributed": "deepspeed"}, ["deepspeed"]),
    ],
)
def test_the_packages_that_facts_need(facts, packages):
    assert [need.package for _, need in needed_packages(facts)] == packages
