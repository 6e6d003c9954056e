"""A condition that cannot be judged is put in words that complete "If ..."."""

import msgspec
import pytest

from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.model.rule import When
from envdoctor.rulebook.conditions import judge


@pytest.mark.parametrize(
    ("conditions", "text"),
    [
        ({"torch": {"backend": "cpu"}}, "torch is a CPU build"),
        ({"torch": {"backend": "cuda", "cuda": ">=12.8"}}, "torch is built for CUDA >=12.8"),
        ({"torch": {"runs_on_driver": False}}, "the driver is too old for torch's CUDA version"),
        ({"torch": {"runs_on_gpus": False}}, "torch has no kernels for one of the GPUs"),
        ({"gpu": {"capability": "<8"}}, "a GPU of compute capability <8 is visible"),
        ({"gpu": {"name": "H20"}}, "a GPU with H20 in its name is visible"),
    ],
)
def test_an_unknown_condition_is_named(conditions, text):
    judgement = judge(msgspec.convert(conditions, When), Environment(), Job())
    assert judgement.truth is None
    assert judgement.unknown_text == text
