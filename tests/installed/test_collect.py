"""Gathering a live environment, and what that imports."""

import importlib.metadata
import os
import subprocess
import sys

from envdoctor.redaction.redactor import redacted
from tests.support.cli import report


def test_the_facts_of_a_real_stack():
    found = report("--no-probes")["environment"]
    assert (found["interpreter"], found["python"]) == (redacted(sys.executable), sys.version.split()[0])
    assert found["glibc"] == os.confstr("CS_GNU_LIBC_VERSION").split()[1]
    assert found["packages"]["huggingface-hub"] == importlib.metadata.version("huggingface_hub")
    assert found["origins"]["envdoctor"]["kind"] == "editable"
    assert found["unmet_requirements"] == []


def test_a_check_imports_no_inspected_library():
    code = "import sys, envdoctor; envdoctor.check(no_probes=True); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "envdoctor.installed.collect" in modules
    assert modules & {"torch", "transformers", "peft", "accelerate", "bitsandbytes", "pynvml"} == set()


def test_a_cached_check_of_a_healthy_environment_imports_neither_the_scan_nor_the_findings(venv):
    venv.add_torch("2.5.1+cpu")
    code = "import sys, envdoctor; envdoctor.check(python=sys.argv[1], no_probes=True); print(*sys.modules)"
    command = [sys.executable, "-c", code, venv.python]
    assert "envdoctor.installed.scan" in subprocess.check_output(command, text=True).split()
    slow = {
        "envdoctor.installed.scan",
        "envdoctor.installed.binaries.findings",
        "envdoctor.installed.integrity.findings",
    }
    assert set(subprocess.check_output(command, text=True).split()) & slow == set()
