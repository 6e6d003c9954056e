"""Names that a library serves without defining them where they are asked for are not called missing."""

import subprocess
import sys

import pytest

import envdoctor
from tests.support.apidrift import with_id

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
    """Returns the titles of the findings about the script's own uses."""
    findings = with_id(envdoctor.check(**options), "name-missing", "keyword-unknown")
    return [finding.title for finding in findings if ".py" in finding.title]


@pytest.mark.parametrize(("packages", "code"), SERVED + LACKING)
def test_the_record_agrees_with_real_installs(tmp_path, packages, code):
    (tmp_path / "freeze.txt").write_text(packages.replace(" ", "\n"))
    (tmp_path / "train.py").write_text(code)
    found = missing(from_=tmp_path / "freeze.txt", job=tmp_path / "train.py")
    assert len(found) == (1 if (packages, code) in LACKING else 0), found


@pytest.mark.slow
def test_installed_source_agrees_with_a_real_import(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("from transformers import T5TokenizerFast, LayoutLMTokenizer, CLIPImageProcessorFast\n")
    subprocess.run([sys.executable, script], check=True, capture_output=True)
    assert missing(python=sys.executable, job=script, no_probes=True) == []
