"""Which packages a job imports merely because they are installed."""

import pytest

from envdoctor.libraries.usage import why_loaded
from envdoctor.model.job import Job
from envdoctor.model.source import SET_OPTION
from tests.support.installs import pasted


@pytest.mark.parametrize(
    ("package", "pins", "facts", "loaded"),
    [
        ("bitsandbytes", "peft==0.14.0", {"peft": "lora"}, True),
        ("bitsandbytes", "peft==0.14.0", {"precision": "bf16"}, False),
        ("bitsandbytes", "peft==0.10.0", {"precision": "bf16"}, True),
        ("torchao", "transformers==4.49.0 torchao==0.9.0", {}, False),
        ("torchao", "transformers==4.52.4 torchao==0.9.0", {}, True),
        ("torchao", "transformers==5.2.0 torchao==0.9.0", {}, False),
        ("deepspeed", "transformers==4.40.2", {}, False),
        ("deepspeed", "transformers==4.41.0", {}, True),
    ],
)
def test_what_is_imported_for_being_installed(package, pins, facts, loaded):
    environment = pasted(pins)
    assert bool(why_loaded(package, environment, Job.stated_by(SET_OPTION, facts))) == loaded
