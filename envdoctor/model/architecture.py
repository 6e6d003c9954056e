"""The size and shape of a model, from its Hugging Face config.json alone.

Only matrices are counted: biases and norms are under a thousandth of a real model. A model type that is not listed
here has no shape, because its keys may look familiar and mean something else.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

_LARGEST_SIZE = 2**24  # beyond any real width, depth or vocabulary


class Shape(Struct, frozen=True, kw_only=True):
    hidden: int
    layers: int
    heads: int
    query_width: int
    key_width: int
    feed_forward: int  # the width that one token passes through: all its experts together
    gated: bool
    vocabulary: int
    embedding_parameters: int  # with the output head
    linear_parameters: int
    expert_parameters: int = 0
    experts_per_token: int = 0

    @property
    def parameters(self) -> int:
        return self.embedding_parameters + self.linear_parameters + self.expert_parameters


class _Family(Struct, frozen=True):
    """What a config class takes for granted, and so may leave out of the file."""

    gated: bool = True
    defaults: dict[str, int] = {}


_TIED: dict[str, int] = {"tie_word_embeddings": True}
_GEMMA = {**_TIED, "head_dim": 256}
_GEMMA_3 = {**_GEMMA, "vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4}
_LLAMA_7B = {
    "hidden_size": 4096,
    "intermediate_size": 11_008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32_000,
}
_PLAIN_GATED = "mistral ministral mixtral qwen2 qwen2_moe qwen3_moe phi3 phimoe olmo olmo2 olmoe granite stablelm"
_DECODERS = {
    **dict.fromkeys((*_PLAIN_GATED.split(), "qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"), _Family()),
    **dict.fromkeys(("gemma", "gemma2"), _Family(defaults=_GEMMA)),
    **dict.fromkeys(("cohere", "smollm3"), _Family(defaults=_TIED)),
    **dict.fromkeys(("qwen3", "qwen3_vl_text"), _Family(defaults={"head_dim": 128})),
    **dict.fromkeys(("phi", "gpt_neox", "gptj"), _Family(gated=False)),
    **dict.fromkeys(("gpt2", "opt", "bloom", "starcoder2"), _Family(gated=False, defaults=_TIED)),
    "gemma3_text": _Family(defaults=_GEMMA_3),
    "gpt_oss": _Family(defaults={"head_dim": 64}),
    "llama": _Family(),
}
_LEARNT_POSITIONS = ("gpt2", "opt")


class _CannotTell(Exception):
    pass


def parameter_count(config: Mapping[str, Any]) -> int | None:
    """Of a multimodal model, only the language model is counted."""
    shape = shape_of(config)
    return shape.parameters if shape else None


def shape_of(config: Mapping[str, Any]) -> Shape | None:
    config = _language_model(config)
    model_type = config.get("model_type")
    try:
        if model_type in ("t5", "mt5"):
            return _t5(config)
        if isinstance(model_type, str) and (family := _DECODERS.get(model_type)):
            return _decoder({**family.defaults, **config}, family.gated)
    except _CannotTell:
        pass
    return None


def _language_model(config: Mapping[str, Any]) -> Mapping[str, Any]:
    text = config.get("text_config")
    if not isinstance(text, Mapping):
        return config
    # A nested config holds only what differs from its class, which for LLaVA's is nearly nothing.
    defaults = _LLAMA_7B if text.get("model_type") == "llama" else {}
    tied = _TIED if config.get("tie_word_embeddings") is True else {}
    return {**defaults, **text, **tied}


def _size(config: Mapping[str, Any], *spellings: str, default: int | None = None) -> int:
    value = next((config[key] for key in spellings if config.get(key) is not None), default)
    if type(value) is not int or not (0 < value <= _LARGEST_SIZE or value == default):
        raise _CannotTell
    return value


def _decoder(config: Mapping[str, Any], gated: bool) -> Shape:
    hidden = _size(config, "hidden_size", "n_embd", "n_embed")
    layers = _size(config, "num_hidden_layers", "n_layer")
    heads = _size(config, "num_attention_heads", "n_head")
    head_width = _size(config, "head_dim", default=hidden // heads)
    query_width = heads * head_width
    key_width = _size(config, "num_key_value_heads", default=heads) * head_width
    width = _size(config, "intermediate_size", "n_inner", "ffn_dim", default=None if gated else 4 * hidden)
    per_width = (3 if gated else 2) * hidden

    experts = _size(config, "num_local_experts", "num_experts", default=0)
    sparse = _sparse_layers(config, layers) if experts else 0
    expert_width = _size(config, "moe_intermediate_size", default=width)
    shared_width = _size(config, "shared_expert_intermediate_size", default=0)
    routed = _size(config, "num_experts_per_tok", default=1)

    attention = layers * 2 * hidden * (query_width + key_width)
    dense = per_width * ((layers - sparse) * width + sparse * shared_width)
    vocabulary = _size(config, "vocab_size")
    return Shape(
        hidden=hidden,
        layers=layers,
        heads=heads,
        query_width=query_width,
        key_width=key_width,
        feed_forward=routed * expert_width + shared_width if sparse else width,
        gated=gated,
        vocabulary=vocabulary,
        embedding_parameters=_embeddings(config, vocabulary, hidden),
        linear_parameters=attention + dense,
        expert_parameters=sparse * experts * (per_width * expert_width + hidden),
        experts_per_token=routed if sparse else 0,
    )


def _sparse_layers(config: Mapping[str, Any], layers: int) -> int:
    step = _size(config, "decoder_sparse_step", default=1)
    listed = config.get("mlp_only_layers")
    kept_dense = {each for each in listed if type(each) is int} if isinstance(listed, list) else set()
    return layers // step - sum(0 <= index < layers and (index + 1) % step == 0 for index in kept_dense)


def _embeddings(config: Mapping[str, Any], vocabulary: int, hidden: int) -> int:
    tables = 1 if config.get("tie_word_embeddings") else 2
    width = _size(config, "word_embed_proj_dim", default=hidden)
    projections = 2 * width * hidden if width != hidden else 0
    learnt = config["model_type"] in _LEARNT_POSITIONS
    positions = _size(config, "n_positions", "max_position_embeddings", default=0) if learnt else 0
    return tables * vocabulary * width + projections + positions * hidden


def _t5(config: Mapping[str, Any]) -> Shape:
    hidden, width, heads = _size(config, "d_model"), _size(config, "d_ff"), _size(config, "num_heads")
    encoders = _size(config, "num_layers")
    decoders = _size(config, "num_decoder_layers", default=encoders)
    inner = heads * _size(config, "d_kv")
    projection = config.get("feed_forward_proj")
    gated = projection.startswith("gated") if isinstance(projection, str) else config["model_type"] == "mt5"
    attention = (encoders + 2 * decoders) * 4 * hidden * inner  # a decoder layer also attends to the encoder
    vocabulary = _size(config, "vocab_size")
    return Shape(
        hidden=hidden,
        layers=encoders + decoders,
        heads=heads,
        query_width=inner,
        key_width=inner,
        feed_forward=width,
        gated=gated,
        vocabulary=vocabulary,
        embedding_parameters=_embeddings({**_TIED, **config}, vocabulary, hidden),
        linear_parameters=attention + (encoders + decoders) * (3 if gated else 2) * hidden * width,
    )
