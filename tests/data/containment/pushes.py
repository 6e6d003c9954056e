"""A job whose Trainer pushes each checkpoint to the Hub, and which then pushes the model and the tokenizer."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

model, tokenizer = AutoModelForCausalLM.from_pretrained(sys.argv[1]), AutoTokenizer.from_pretrained(sys.argv[1])
arguments = TrainingArguments("tuned", max_steps=2, save_steps=1, push_to_hub=True, hub_strategy="checkpoint")
trainer = Trainer(model, arguments, train_dataset=[{"input_ids": [5, 6], "labels": [5, 6]}] * 16)
trainer.train()
trainer.push_to_hub()
model.push_to_hub("lab/merged", private=True)
tokenizer.push_to_hub("lab/merged")
