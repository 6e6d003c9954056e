"""A tiny Llama, and a short run of the Trainer with it."""

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

ROWS = [{"input_ids": [3, 4, 5, token], "labels": [3, 4, 5, token]} for token in range(8)]


def tiny_llama():
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=32, num_hidden_layers=1, use_cache=False, **sizes))


def train(model, **options):
    """Takes two steps and a checkpoint. Returns the trainer."""
    options = {"max_steps": 2, "save_steps": 2, "learning_rate": 0.01, "per_device_train_batch_size": 2, **options}
    trainer = Trainer(model, TrainingArguments("out", report_to="none", **options), train_dataset=ROWS)
    trainer.train()
    return trainer


def learns(model, **options):
    """Whether the loss falls in two steps."""
    trainer = train(model, logging_steps=1, per_device_train_batch_size=8, **options)
    first, second = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return second < first
