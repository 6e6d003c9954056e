"""A tiny LoRA fine-tune, run inside each measured environment. It exits 0 if it trained, evaluated and saved.

    python workload.py [--model NAME] [--bf16]

Keyword names follow the installed signatures, so a failure is the environment's and not this script's.
"""

from __future__ import annotations

import argparse
import inspect
import math
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

LETTERS = "abcdefghijklmnopqrstuvwxyz"
TRAINING = {
    "output_dir": "checkpoints",
    "max_steps": 2,
    "save_steps": 2,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "bf16": False,
    "report_to": [],
    "disable_tqdm": True,
}


def reach(stage: str) -> None:
    print("STAGE", stage, flush=True)


def supported(function: Any, **options: Any) -> dict[str, Any]:
    return {name: options[name] for name in inspect.signature(function).parameters if name in options}


def import_libraries() -> None:
    # In a training script's usual order, which decides whose error is seen first.
    # isort: off
    import torch  # noqa: F401
    import datasets  # noqa: F401
    import peft  # noqa: F401
    from transformers import AutoModelForCausalLM, Trainer  # noqa: F401

    if find_spec("trl"):
        from trl import SFTConfig, SFTTrainer  # noqa: F401
    # isort: on


def letter_tokenizer() -> Any:
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "eos_token": "[EOS]"}
    vocabulary = {token: number for number, token in enumerate([*special.values(), *LETTERS])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    inputs = ["input_ids", "attention_mask"]
    return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **special)


def save_tiny_llama() -> str:
    from transformers import AutoModelForCausalLM, LlamaConfig

    tokenizer = letter_tokenizer()
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), pad_token_id=0, bos_token_id=1, eos_token_id=2, **sizes)
    for part in AutoModelForCausalLM.from_config(config), tokenizer:
        part.save_pretrained("llama")
    return str(Path("llama").resolve())  # some peft releases ask the Hub about a relative path


def padding_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def lora_model(name: str) -> Any:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name)
    targets = ["q_proj", "v_proj"] if model.config.model_type == "llama" else None  # the oldest peft knows no Llama
    adapter = LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=8, lora_dropout=0.0, target_modules=targets)
    return get_peft_model(model, adapter)


def texts() -> Any:
    from datasets import Dataset

    return Dataset.from_dict({"text": [" ".join(LETTERS[row : row + 5 + row % 4]) for row in range(8)]})


def plain_trainer(model: Any, tokenizer: Any, data: Any) -> Any:
    from transformers import DataCollatorForLanguageModeling, Trainer, TrainingArguments

    tokens = data.map(lambda example: tokenizer(example["text"]), remove_columns=["text"])
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    arguments = TrainingArguments(**TRAINING)
    return Trainer(model=model, args=arguments, data_collator=collator, train_dataset=tokens, eval_dataset=tokens)


def sft_trainer(model: Any, tokenizer: Any, data: Any) -> Any:
    from trl import SFTConfig, SFTTrainer

    options = supported(SFTConfig, use_cpu=True, max_seq_length=16, dataset_text_field="text")
    arguments = SFTConfig(**{**TRAINING, **options})
    processor = supported(SFTTrainer.__init__, processing_class=tokenizer) or {"tokenizer": tokenizer}
    return SFTTrainer(model=model, args=arguments, train_dataset=data, eval_dataset=data, **processor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a real causal language model, in place of a tiny random one")
    parser.add_argument("--bf16", action="store_true")
    options = parser.parse_args()
    if options.bf16:
        TRAINING.update(bf16=True, use_cpu=True)
    reach("import")
    import_libraries()
    reach("model")
    tokenizer = padding_tokenizer(options.model) if options.model else letter_tokenizer()
    model = lora_model(options.model or save_tiny_llama())
    reach("data")
    data = texts()
    reach("trainer")
    trainer = (sft_trainer if find_spec("trl") else plain_trainer)(model, tokenizer, data)
    reach("train")
    if not math.isfinite(trainer.train().training_loss):
        sys.exit("training gave no finite loss")
    reach("eval")
    trainer.evaluate()
    reach("save")
    trainer.save_model("adapter")
    if not Path("adapter/adapter_config.json").exists():
        sys.exit("saving wrote no adapter")
    reach("done")


if __name__ == "__main__":
    main()
