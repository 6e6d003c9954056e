"""The audit of the record: the claims that it lists, and the witness that tries them."""

import os
import subprocess
import sys
from pathlib import Path

from tools.api import witness
from tools.api.claims import claims


def test_the_audit_asks_for_what_the_record_denies():
    made = set(claims("accelerate", {"accelerate": "0.31.0"}))
    assert "name accelerate.utils.memory.clear_device_cache" in made
    assert "keyword accelerate.accelerator.Accelerator.unwrap_model keep_torch_compile" in made
    assert "module accelerate.parallelism_config" in made
    assert "name accelerate.Accelerator" not in made


def test_the_witness_tells_true_claims_from_false(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "broken.py").write_text("import not_installed")
    (tmp_path / "lib" / "__init__.py").write_text(
        "import functools\n"
        "def __getattr__(name):\n if name == 'Lazy':\n  return 1\n raise AttributeError(name)\n"
        "def plain(a=1): pass\n"
        "@functools.wraps(plain)\ndef wrapped(old=1, **given): plain(**given)\n"
        "class Config:\n def __init__(self): self.made = 1\n"
    )
    expected = {
        "module lib.gone": "true",
        "name lib.Gone": "true",
        "name lib.Lazy": "false",
        "member lib.Config.gone": "true",
        "member lib.Config.made": "false",
        "keyword lib.wrapped gone": "true",
        "keyword lib.wrapped old": "false",
        "name lib.broken.Gone": "RuntimeError: ModuleNotFoundError: No module named 'not_installed'",
    }
    (tmp_path / "claims").write_text("\n".join(expected))
    command = [sys.executable, Path(witness.__file__), "claims", "results"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": "."}, check=True)
    assert dict(line.split("\t") for line in (tmp_path / "results").read_text().splitlines()) == expected
