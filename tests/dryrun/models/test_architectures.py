"""Each family of architectures shrinks, and still trains."""

import json

import pytest

from tests.support.toy_models import run_job

pytestmark = pytest.mark.slow

LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 48, "long_factor": [2.0] * 48}
ARCHITECTURES = {
    "BertForMaskedLM": {},
    "DebertaV2ForSequenceClassification": {},
    "DeepseekV3ForCausalLM": {"num_hidden_layers": 5},
    "DistilBertForTokenClassification": {},
    "Gemma3ForConditionalGeneration": {},
    "GPT2LMHeadModel": {},
    "GPTJForCausalLM": {},
    "LlavaForConditionalGeneration": {},
    "Mamba2ForCausalLM": {"num_hidden_layers": 2},
    "MixtralForCausalLM": {},
    "Phi3ForCausalLM": {"rope_scaling": LONG_ROPE},
    "Qwen2VLForConditionalGeneration": {
        "text_config": {"num_hidden_layers": 2, "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]}}
    },
    "ResNetForImageClassification": {},
    "SwinForImageClassification": {},
    "T5ForConditionalGeneration": {},
    "ViTForImageClassification": {},
    "Wav2Vec2ForCTC": {},
    "WhisperForConditionalGeneration": {},
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return run_job(tmp_path_factory.mktemp("job"), "architectures.py", ARCHITECTURES=json.dumps(ARCHITECTURES))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_toy_trains_with_a_fraction_of_the_parameters(job, name):
    assert job.results[name]["share"] < 0.11


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_its_parameters_stand_for_all_the_real_ones(job, name):
    assert job.results[name]["counted"] == pytest.approx(1)
