"""Jobs for the tests of the dry run. They use tiny local models, and download nothing."""

import json
import math
import os
import struct
import sys
import textwrap
from pathlib import Path

from tests.support.cli import report


def write(folder, name, text):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def path_with(python=sys.executable):
    """A PATH on which `python` is this interpreter."""
    return f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"


def dry_run(folder, *command, python=sys.executable, options=(), **variables):
    """The JSON report of a dry run of the command in the folder, with the exit status under "status"."""
    return report("dry-run", *options, cwd=folder, launch=command, **{"PATH": path_with(python), **variables})


def changes(answer, kind):
    return [change["detail"] for change in answer["dry_run"]["changes"] if change["kind"] == kind]


def write_llama(folder, *, hidden=256, layers=4, vocabulary=320, dtype="float32", intermediate=None):
    """A Llama with a tokenizer of single characters. Its weights are zeros in a sparse file, so any size is free."""
    intermediate = intermediate or 2 * hidden
    special = ["<unk>", "<s>", "</s>", "<pad>"]
    tokens = [*special, "\n", *map(chr, range(32, 127))]
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": hidden // 64,
        "num_key_value_heads": hidden // 64,
        "vocab_size": vocabulary,
        "max_position_embeddings": 2048,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "tie_word_embeddings": False,
        "torch_dtype": dtype,
    }
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": at, "content": token, "special": True, **flags} for at, token in enumerate(special)],
        "model": {"type": "BPE", "vocab": {token: at for at, token in enumerate(tokens)}, "merges": []},
        "decoder": {"type": "Fuse"},
    }
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        **dict(zip(["unk_token", "bos_token", "eos_token", "pad_token"], special, strict=True)),
    }
    for name, content in {"config": config, "tokenizer": tokenizer, "tokenizer_config": tokenizer_config}.items():
        write(folder, f"{name}.json", json.dumps(content))

    shapes = dict.fromkeys(["model.embed_tokens.weight", "lm_head.weight"], (vocabulary, hidden))
    shapes["model.norm.weight"] = (hidden,)
    per_layer = {
        **{f"self_attn.{name}_proj": (hidden, hidden) for name in "qkvo"},
        **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (intermediate, hidden)),
        "mlp.down_proj": (hidden, intermediate),
        **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (hidden,)),
    }
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{name}.weight": shape for name, shape in per_layer.items()}
    code, width = {"float32": ("F32", 4), "bfloat16": ("BF16", 2), "float16": ("F16", 2)}[dtype]
    header, size = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [size, size := size + width * math.prod(shape)]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with Path(folder, "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        file.truncate(8 + len(encoded) + size)
    return Path(folder)
