"""Toy data of unequal lengths, and a tokenizer for it."""

from __future__ import annotations

from typing import Any

import torch

from .models import VOCABULARY

_WIDTH = 16


def rows(count: int, *, equal_lengths: bool = False) -> list[dict[str, list[int]]]:
    """Returns tokenized examples, which are the same on every call."""
    lengths = [12 if equal_lengths else (4, 5, 15, 14, 9)[index % 5] for index in range(count)]
    return [
        {"input_ids": [3 + (17 * index + 7 * position) % (VOCABULARY - 3) for position in range(length)]}
        for index, length in enumerate(lengths)
    ]


def padded(examples: list[dict[str, list[int]]], *, left: bool = False) -> dict[str, Any]:
    """Returns a batch of one fixed width, so that a compiled model is compiled once."""
    sequences = []
    for example in examples:
        ids = example["input_ids"]
        padding = [0] * (_WIDTH - len(ids))
        sequences.append(padding + ids if left else ids + padding)
    tokens = torch.tensor(sequences)
    return {
        "input_ids": tokens,
        "attention_mask": (tokens != 0).long(),
        "labels": tokens.masked_fill(tokens == 0, -100),
    }


def texts(count: int) -> list[str]:
    """Returns the same examples as text, for `tokenizer`."""
    return [" ".join(f"w{token}" for token in row["input_ids"]) for row in rows(count)]


def tokenizer() -> Any:
    import tokenizers
    import transformers

    words = ["<pad>", "<unk>", "</s>", *(f"w{token}" for token in range(3, VOCABULARY))]
    vocabulary = {word: token for token, word in enumerate(words)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        unk_token="<unk>",
        bos_token="<unk>",
        eos_token="</s>",
        model_input_names=["input_ids", "attention_mask"],
    )
