"""Calls in daemon threads."""

import subprocess
import sys
from pathlib import Path

import pytest

from envdoctor.runtime.threads import call_in_thread, call_with_timeout


def test_the_future_has_the_result_or_the_exception():
    assert call_in_thread(lambda: 7).result() == 7
    with pytest.raises(ZeroDivisionError):
        call_in_thread(lambda: 1 / 0).result()


def test_a_failed_system_call_gives_none_and_a_fault_is_raised():
    assert call_with_timeout(60, Path("/no/such/file").read_bytes) is None
    with pytest.raises(ZeroDivisionError):
        call_with_timeout(60, lambda: 1 / 0)


def test_a_late_call_gives_none_and_does_not_hold_up_the_exit():
    code = (
        "import time; from envdoctor.runtime.threads import *; print(call_with_timeout(0.1, lambda: time.sleep(600)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120) == "None\n"
