"""Pieces of training scripts, and checks of a job that is made of them."""

from tests.support.jobs import check, write

STACK = ("transformers==4.57.6", "trl==0.25.1")


HEAD = """import argparse, torch, transformers, yaml
from dataclasses import dataclass, field
from transformers import AutoModelForCausalLM as Auto, BitsAndBytesConfig, HfArgumentParser, Trainer, TrainingArguments
from peft import LoraConfig, get_peft_model
from trl import DPOConfig, DPOTrainer, ModelConfig, SFTConfig, SFTTrainer, TrlParser
from trl import get_peft_config, get_quantization_config
"""


LOAD = "model = Auto.from_pretrained('org/model')\n"


def check_launched(code, flags, *packages):
    """Checks the command that starts a script with these flags."""
    return check(*STACK, *packages, command=f"python {write('train.py', HEAD + code)} {flags}")


def check_script(code, *packages):
    """Checks a script whose command is not known."""
    return check(*STACK, *packages, job=write("train.py", HEAD + code))


def trains(arguments):
    """Code that loads a model and trains it with these TrainingArguments."""
    return f"{LOAD}Trainer(model, args=TrainingArguments({arguments}))"


PARSED = """
@dataclass
class Mine:
    load_in_4bit: bool = False
    max_length: int = 64
@dataclass
class Arguments(TrainingArguments):
    optim: str = field(default="adafactor")
    use_lora: bool = False
mine, args = HfArgumentParser((Mine, Arguments)).parse_args_into_dataclasses()
"""


TRL_PARSER = "args, options = TrlParser((SFTConfig, ModelConfig)).parse_args_and_config()\n"


LLAMAFACTORY = "model_name_or_path: m\nstage: dpo\nfinetuning_type: lora\nbf16: true\n"
