"""Parsing the value of a job fact as someone typed it."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envdoctor
from envdoctor.facts import FACTS, parse_fact
from tests.support.cli import refusal


@pytest.mark.parametrize(
    ("key", "typed", "expected"),
    [
        ("precision", " BF16 ", "bf16"),
        ("weights_dtype", "torch.float16", "fp16"),
        ("peft", "VeRA", "other"),
        ("parameters", "6.7B", 6_700_000_000),
        ("parameters", "350m", 350_000_000),
        ("zero_stage", "0", 0),
        ("resume", "Yes", True),
        ("model", "Qwen/Qwen2-7B", "Qwen/Qwen2-7B"),
    ],
)
def test_facts_as_typed(key, typed, expected):
    assert parse_fact(key, typed) == expected


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("precission=fp16", "Did you mean 'precision'"),
        ("precision=fp61", "fp32, fp16, bf16, fp8"),
        ("zero_stage=4", "0, 1, 2 or 3"),
        ("batch_size=0", "at least 1"),
        ("batch_size=1.5", "whole number"),
        ("resume=maybe", "true or false"),
        ("bf16", "KEY=VALUE"),
        ("model=", "needs a value"),
    ],
)
def test_a_bad_setting_is_refused(setting, message):
    assert message in refusal("--set", setting)


@given(
    st.sampled_from(list(FACTS)), st.text(max_size=12) | st.integers(0, 10**12).map(str) | st.sampled_from(["no", "7B"])
)
def test_parsing_a_fact_is_refused_or_stable(key, text):
    with suppress(envdoctor.EnvdoctorError):
        value = parse_fact(key, text)
        assert parse_fact(key, value) == value
