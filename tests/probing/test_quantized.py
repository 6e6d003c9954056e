"""The 4-bit probes on a CPU that bitsandbytes has an inference kernel for."""

import pytest

from tests.support.cli import problems, report, settings, statuses

WITH_AVX512_BF16 = """\
import sys

class Processor:
    def find_spec(self, name, path=None, target=None):
        if name == "envdoctor_probes.toy.quantized":
            import bitsandbytes.nn.modules
            bitsandbytes.nn.modules.has_avx512bf16 = lambda: True

sys.meta_path.insert(0, Processor())
"""


@pytest.mark.slow
def test_evaluating_first_does_not_cut_off_the_gradients(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITH_AVX512_BF16)
    answer = report(*settings(quantization="4bit"), PYTHONPATH=tmp_path)
    assert problems(answer) == {}
    assert statuses(answer) == dict.fromkeys(["imports", "device", "backward", "load-4bit", "job"], "passed")
