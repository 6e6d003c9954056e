"""Works out the size and shape of a model from its Hugging Face config.json alone.

Only matrices are counted: biases and norms are under a thousandth of a real model. A model type that is not listed
here has no shape, because its keys may look familiar and mean something else.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

_MAX_DIMENSION = 2**24  # beyond any real width, depth or vocabulary


class ModelShape(Struct, frozen=True, kw_only=True):
    """The dimensions of a transformer that decide its memory."""

    hidden: int
    layers: int
    heads: int
    query_width: int
    key_width: int
    feed_forward: int  # the width that one token passes through: all its experts together
    gated: bool  # the feed-forward block has three matrices, not two
    vocabulary: int
    embedding_parameters: int  # with the output head
    linear_parameters: int
    expert_parameters: int = 0
    experts_per_token: int = 0

    @property
    def parameters(self) -> int:
        return self.embedding_parameters + self.linear_parameters + self.expert_parameters


class _ModelFamily(Struct, frozen=True):
    """The defaults of a config class, which config.json may leave out."""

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
    **dict.fromkeys(
        (*_PLAIN_GATED.split(), "qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"), _ModelFamily()
    ),
    **dict.fromkeys(("gemma", "gemma2"), _ModelFamily(defaults=_GEMMA)),
    **dict.fromkeys(("cohere", "smollm3"), _ModelFamily(defaults=_TIED)),
    **dict.fromkeys(("qwen3", "qwen3_vl_text"), _ModelFamily(defaults={"head_dim": 128})),
    **dict.fromkeys(("phi", "gpt_neox", "gptj"), _ModelFamily(gated=False)),
    **dict.fromkeys(("gpt2", "opt", "bloom", "starcoder2"), _ModelFamily(gated=False, defaults=_TIED)),
    "gemma3_text": _ModelFamily(defaults=_GEMMA_3),
    "gpt_oss": _ModelFamily(defaults={"head_dim": 64}),
    "llama": _ModelFamily(),
}
_LEARNT_POSITIONS = ("gpt2", "opt")


class _UnusableConfig(Exception):
    """A dimension is missing from the config, or has an impossible value."""


def parameter_count(config: Mapping[str, Any]) -> int | None:
    """Returns the number of parameters, if the config shows it. Of a multimodal model, only the text model counts."""
    shape = model_shape(config)
    return shape.parameters if shape else None


def model_shape(config: Mapping[str, Any]) -> ModelShape | None:
    """Returns the model's shape, or None if its type is not listed or its config is unusable."""
    config = _language_model_config(config)
    model_type = config.get("model_type")
    try:
        if model_type in ("t5", "mt5"):
            return _t5_shape(config)
        if isinstance(model_type, str) and (family := _DECODERS.get(model_type)):
            return _decoder_shape({**family.defaults, **config}, gated=family.gated)
    except _UnusableConfig:
        pass
    return None


def _language_model_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    text = config.get("text_config")
    if not isinstance(text, Mapping):
        return config
    # A nested config holds only what differs from its class, which for LLaVA's is nearly nothing.
    defaults = _LLAMA_7B if text.get("model_type") == "llama" else {}
    tied = _TIED if config.get("tie_word_embeddings") is True else {}
    return {**defaults, **text, **tied}


def _dimension(config: Mapping[str, Any], *keys: str, default: int | None = None) -> int:
    """Returns the value of the first of these keys that is set. Raises _UnusableConfig."""
    value = next((config[key] for key in keys if config.get(key) is not None), default)
    if type(value) is not int or not (0 < value <= _MAX_DIMENSION or value == default):
        raise _UnusableConfig
    return value


def _decoder_shape(config: Mapping[str, Any], *, gated: bool) -> ModelShape:
    hidden = _dimension(config, "hidden_size", "n_embd", "n_embed")
    layers = _dimension(config, "num_hidden_layers", "n_layer")
    heads = _dimension(config, "num_attention_heads", "n_head")
    head_width = _dimension(config, "head_dim", default=hidden // heads)
    query_width = heads * head_width
    key_width = _dimension(config, "num_key_value_heads", default=heads) * head_width
    width = _dimension(config, "intermediate_size", "n_inner", "ffn_dim", default=None if gated else 4 * hidden)
    parameters_per_width = (3 if gated else 2) * hidden  # of a feed-forward block

    experts = _dimension(config, "num_local_experts", "num_experts", default=0)
    sparse_layers = _count_sparse_layers(config, layers) if experts else 0
    expert_width = _dimension(config, "moe_intermediate_size", default=width)
    shared_width = _dimension(config, "shared_expert_intermediate_size", default=0)
    experts_per_token = _dimension(config, "num_experts_per_tok", default=1)

    attention = layers * 2 * hidden * (query_width + key_width)
    dense = parameters_per_width * ((layers - sparse_layers) * width + sparse_layers * shared_width)
    vocabulary = _dimension(config, "vocab_size")
    return ModelShape(
        hidden=hidden,
        layers=layers,
        heads=heads,
        query_width=query_width,
        key_width=key_width,
        feed_forward=experts_per_token * expert_width + shared_width if sparse_layers else width,
        gated=gated,
        vocabulary=vocabulary,
        embedding_parameters=_embedding_parameters(config, vocabulary, hidden),
        linear_parameters=attention + dense,
        expert_parameters=sparse_layers * experts * (parameters_per_width * expert_width + hidden),
        experts_per_token=experts_per_token if sparse_layers else 0,
    )


def _count_sparse_layers(config: Mapping[str, Any], layers: int) -> int:
    """Counts the layers that have experts: every nth one, less those that are listed as dense."""
    step = _dimension(config, "decoder_sparse_step", default=1)
    listed = config.get("mlp_only_layers")
    dense = {index for index in listed if type(index) is int} if isinstance(listed, list) else set()
    return layers // step - sum(0 <= index < layers and (index + 1) % step == 0 for index in dense)


def _embedding_parameters(config: Mapping[str, Any], vocabulary: int, hidden: int) -> int:
    tables = 1 if config.get("tie_word_embeddings") else 2
    width = _dimension(config, "word_embed_proj_dim", default=hidden)
    projections = 2 * width * hidden if width != hidden else 0
    has_position_table = config["model_type"] in _LEARNT_POSITIONS
    positions = _dimension(config, "n_positions", "max_position_embeddings", default=0) if has_position_table else 0
    return tables * vocabulary * width + projections + positions * hidden


def _t5_shape(config: Mapping[str, Any]) -> ModelShape:
    hidden, width, heads = _dimension(config, "d_model"), _dimension(config, "d_ff"), _dimension(config, "num_heads")
    encoders = _dimension(config, "num_layers")
    decoders = _dimension(config, "num_decoder_layers", default=encoders)
    inner = heads * _dimension(config, "d_kv")
    projection = config.get("feed_forward_proj")
    gated = projection.startswith("gated") if isinstance(projection, str) else config["model_type"] == "mt5"
    attention = (encoders + 2 * decoders) * 4 * hidden * inner  # a decoder layer also attends to the encoder
    vocabulary = _dimension(config, "vocab_size")
    return ModelShape(
        hidden=hidden,
        layers=encoders + decoders,
        heads=heads,
        query_width=inner,
        key_width=inner,
        feed_forward=width,
        gated=gated,
        vocabulary=vocabulary,
        embedding_parameters=_embedding_parameters({**_TIED, **config}, vocabulary, hidden),
        linear_parameters=attention + (encoders + decoders) * (3 if gated else 2) * hidden * width,
    )
