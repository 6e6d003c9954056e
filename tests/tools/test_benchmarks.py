"""The benchmarks run too seldom for anyone to notice that a name which they import has moved."""

import subprocess
import sys

import pytest

from tests.support.manual import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "benchmarks").glob("*.py")), ids=lambda path: path.name)
def test_a_benchmark_can_be_imported(path):
    code = f"import sys; sys.path.append('benchmarks'); import {path.stem}"  # some run as scripts, and import a sibling
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
