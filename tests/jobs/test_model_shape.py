"""Parameter counts from config.json, against the models that transformers really builds."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.jobs.model_shape import parameter_count
from tests.support.cli import DATA

WITH_DEFAULT_CONFIG = (
    "llama mistral mixtral qwen2 qwen3 qwen2_moe qwen3_moe gemma gemma2 gemma3_text phi phi3 phimoe gpt2 gptj gpt_neox "
    "gpt_oss opt olmo olmo2 olmoe granite stablelm starcoder2 cohere smollm3 t5 gemma3 llava "
    "qwen2_vl qwen2_5_vl qwen3_vl"
)
CASES = {name: (name, {}) for name in WITH_DEFAULT_CONFIG.split()} | {
    "bloom": ("bloom", {"hidden_size": 1024, "n_layer": 24, "n_head": 16}),
    "ministral": ("ministral", {"head_dim": 128}),
    "grouped and tied": ("llama", {"num_key_value_heads": 8, "head_dim": 64, "tie_word_embeddings": True}),
    "narrow embeddings": ("opt", {"hidden_size": 1024, "word_embed_proj_dim": 512, "num_attention_heads": 16}),
    "some dense layers": ("qwen2_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [0, 1, 5]}),
    "gated t5": ("t5", {"feed_forward_proj": "gated-gelu", "num_decoder_layers": 3}),
    "mt5": ("mt5", {}),
}
LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}


@pytest.fixture(scope="module")
def built():
    command = [sys.executable, DATA / "count_parameters.py"]
    done = subprocess.run(command, input=json.dumps(CASES), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CASES)
def test_the_count_is_just_under_the_real_one(built, name):
    assert 0.998 <= parameter_count(built[name]["config"]) / built[name]["parameters"] <= 1


@pytest.mark.parametrize(
    ("config", "billions"),
    [
        (LLAMA, 6.74),
        ({"model_type": "llava", "text_config": {"model_type": "llama", "vocab_size": 32064}}, 6.74),
        (
            {
                "model_type": "gemma3",
                "text_config": {
                    "model_type": "gemma3_text",
                    "hidden_size": 2560,
                    "intermediate_size": 10240,
                    "num_hidden_layers": 34,
                },
            },
            3.88,
        ),
    ],
)
def test_older_files_leave_out_the_defaults_of_their_class(config, billions):
    assert round(parameter_count(config) / 1e9, 2) == billions


@pytest.mark.parametrize(
    "change",
    [
        {"model_type": "mamba"},
        {"model_type": ["llama"]},
        {"hidden_size": None},
        {"hidden_size": "4096"},
        {"num_attention_heads": 0},
        {"num_hidden_layers": -1},
        {"num_hidden_layers": True},
        {"vocab_size": 10**400},
        {"intermediate_size": [11008, 4096]},
        {"text_config": {}},
    ],
)
def test_an_unusable_config_has_no_count(change):
    assert parameter_count(LLAMA | change) is None


KEYS = st.sampled_from(
    [*LLAMA, "head_dim", "num_experts", "decoder_sparse_step", "mlp_only_layers", "text_config", "d_model", "n_inner"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 5000) | st.floats() | st.sampled_from(["t5", "opt", "llama", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_odd_values_never_raise(change):
    count = parameter_count(LLAMA | change)
    assert count is None or count > 0
