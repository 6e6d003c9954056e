"""The manual's hook scripts, and a way to plant a fault in envdoctor."""

import re
import textwrap
from pathlib import Path

from tests.support.cli import COMMAND
from tests.support.slurm import quoted

MANUAL = (Path(__file__).parents[2] / "docs" / "clusters.md").read_text()
_FAULT = """\
import sys

class Fault:
    def find_spec(self, name, path=None, target=None):
        if name == {module!r}:
            import ctypes, os, signal, time
{code}

sys.meta_path.insert(0, Fault())
"""


def example(heading):
    """Returns the first block of code under a heading of the manual."""
    return re.search(rf"^## {heading}\n.*?```\w+\n(.*?)```", MANUAL, re.DOTALL | re.MULTILINE)[1]


def script(heading, *options, command=COMMAND):
    """Returns the manual's script, calling the envdoctor under test."""
    return example(heading).replace("/opt/envdoctor/bin/envdoctor prologue", quoted(*command, "prologue", *options))


def fault_in_envdoctor(folder, code, module="envdoctor.hardware.nvidia.nvml"):
    """Returns a PYTHONPATH under which envdoctor runs this code as it imports the module, in the middle of a check."""
    folder = folder / "fault"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(_FAULT.format(module=module, code=textwrap.indent(code, " " * 12)))
    return str(folder)
