"""When a probe's process dies, only its own output suggests what to try, not envdoctor's sentence about it."""

import signal

import pytest

from envdoctor.probing.bisect import _library_text
from envdoctor.probing.worker import _failure_from_exit


@pytest.mark.parametrize(
    ("status", "text"), [(3, "NCCL gave up"), (-signal.SIGABRT, "NCCL gave up"), (-signal.SIGILL, "")]
)
def test_only_the_quoted_output_is_searched(status, text):
    assert _library_text(_failure_from_exit(status, "starting\nNCCL gave up\n")) == text
