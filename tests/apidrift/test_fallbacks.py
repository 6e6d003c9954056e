"""Names that a library serves without defining them where they are asked for are not called missing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import envdoctor
from tools.api import witness
from tools.api.claims import claims

# Each was run on a real install of that release.
SERVED = [
    ("transformers==5.15.1", "from transformers import BertTokenizerFast, T5TokenizerFast"),
    ("transformers==5.15.1", "from transformers import LayoutLMTokenizer, LayoutLMTokenizerFast"),
    ("transformers==5.15.1", "from transformers.models.t5 import T5TokenizerFast"),
    ("transformers==5.15.1", "from transformers import CLIPImageProcessorFast"),
    ("transformers==5.15.1", "import transformers.models.gemma3.image_processing_gemma3_fast"),
    (
        "transformers==4.36.0",
        "import transformers\ntransformers.AutoModel.from_pretrained('a', attn_implementation='')",
    ),
    ("datasets==2.14.7", "from datasets.arrow_dataset import concatenate_datasets"),
    ("huggingface-hub==0.17.1 fsspec==2023.9.0", "from huggingface_hub import HfFileSystem\nHfFileSystem().glob"),
    ("numpy==1.26.2", "import numpy\nnumpy.product, numpy.bool8, numpy.core.numeric.add"),
    ("numpy==1.23.5", "import numpy\nnumpy.float, numpy.typeDict"),
    ("vllm==0.11.0", "from vllm.sampling_params import GuidedDecodingParams\nGuidedDecodingParams(backend='a')"),
    ("numpy==2.3.0", "from numpy.core.multiarray import dtype"),
    ("torch==1.13.1", "import torch\ntorch.BFloat16Tensor, torch._C.get_num_threads"),
    ("torch==2.5.1", "import torch.distributed._tensor.device_mesh"),
    ("vllm==0.11.0", "from vllm import LLM\nLLM('a').generate"),
    ("torchvision==0.20.1", "from torchvision.transforms import RandAugment"),
]
LACKING = [
    ("transformers==5.15.1", "from transformers import TransfoXLTokenizer"),
    ("transformers==5.15.1", "import transformers.models.t5.tokenization_t5_fast"),
    ("transformers==4.40.1", "from transformers import CLIPImageProcessorFast"),
    ("datasets==3.3.1", "from datasets.arrow_dataset import concatenate_datasets"),
    ("numpy==2.1.3", "import numpy\nnumpy.bool8"),
    ("numpy==2.1.3", "import numpy\nnumpy.product"),
    ("numpy==1.26.2", "import numpy\nnumpy.object"),
    ("huggingface-hub==2.8.0", "from huggingface_hub.utils import HfFolder"),
    ("torch==2.1.2", "import torch\ntorch.uint16"),
]


def missing(**options):
    findings = envdoctor.check(**options).findings
    return [each.title for each in findings if each.id in ("name-missing", "keyword-unknown") and ".py" in each.title]


@pytest.mark.parametrize(("packages", "code"), SERVED + LACKING)
def test_the_record_agrees_with_real_installs(tmp_path, packages, code):
    (tmp_path / "freeze.txt").write_text(packages.replace(" ", "\n"))
    (tmp_path / "train.py").write_text(code)
    found = missing(from_=tmp_path / "freeze.txt", job=tmp_path / "train.py")
    assert len(found) == ((packages, code) in LACKING), found


@pytest.mark.slow
def test_installed_source_agrees_with_a_real_import(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("from transformers import T5TokenizerFast, LayoutLMTokenizer, CLIPImageProcessorFast\n")
    subprocess.run([sys.executable, script], check=True, capture_output=True)
    assert missing(python=sys.executable, job=script, no_probes=True) == []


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
