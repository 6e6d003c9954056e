"""The flags of a framework's own command."""

import pytest

from envdoctor.frameworks.shared.flags import self_launching
from envdoctor.model.source import COMMAND


@pytest.mark.parametrize(
    ("line", "positional", "arguments"),
    [
        ("--bf16 job.yaml", ("job.yaml",), {"bf16": True}),
        ("job.yaml --bf16", ("job.yaml",), {"bf16": True}),
        ("--deepspeed zero.yaml", (), {"deepspeed": "zero.yaml"}),
        ("--config job.yaml --prompts a.yaml", (), {"config": "job.yaml", "prompts": "a.yaml"}),
    ],
)
def test_a_switch_does_not_swallow_the_config(line, positional, arguments):
    invocation = self_launching(line.split(), COMMAND, "accelerate")
    assert invocation.positional == positional
    assert {key: setting.value for key, setting in invocation.arguments.items()} == arguments
