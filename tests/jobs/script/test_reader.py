"""The job facts in training scripts and notebooks, which are never run."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor import EnvdoctorError
from envdoctor.frameworks import transformers
from envdoctor.jobs.configs.dialects import read_with
from envdoctor.jobs.script.options import ScriptInputs
from envdoctor.jobs.script.reader import read_script
from envdoctor.jobs.script.syntax import parse_python
from tests.support.jobs import (
    check,
    gaps,
    holds,
    write,
)
from tests.support.scripts import LOAD, STACK

HEAD = """raise SystemExit("the script was run")
import torch
from transformers import AutoModelForCausalLM as Auto, BitsAndBytesConfig, Trainer, TrainingArguments
from peft import LoraConfig, PrefixTuningConfig, VeraConfig, prepare_model_for_kbit_training
from trl import SFTConfig, SFTTrainer
"""
QLORA = """
NAME = "org/model"
def main():
    four = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_storage=torch.bfloat16)
    options = dict(torch_dtype=torch.bfloat16, device_map="auto")
    model = Auto.from_pretrained(NAME, quantization_config=four, attn_implementation="sdpa", **options)
    model = prepare_model_for_kbit_training(model)
    arguments = TrainingArguments("out", fp16=True, gradient_checkpointing=False, optim="paged_adamw_8bit")
    trainer = SFTTrainer(model, args=arguments, peft_config=LoraConfig(r=8))
    trainer.train(resume_from_checkpoint=True)
    merged = Auto.from_pretrained(NAME, torch_dtype=torch.float16)
if __name__ == "__main__":
    main()
"""


@pytest.mark.parametrize(
    ("code", "facts"),
    [
        (
            QLORA,
            "framework=trl trainer=sft model=org/model quantization=4bit weights_dtype=bf16 precision=fp16 peft=lora "
            "gradient_checkpointing=true device_map=auto attention=sdpa optimizer=paged_adamw_8bit resume=true",
        ),
        (
            LOAD + "Trainer(model, args=TrainingArguments())",
            "framework=transformers precision=fp32 weights_dtype=fp32 peft=none quantization=none evaluation=false",
        ),
        ("SFTTrainer('org/model')", "model=org/model precision=bf16 gradient_checkpointing=true peft=none"),
        (LOAD + "SFTTrainer(model, args=SFTConfig(bf16=supported()))", "precision=? gradient_checkpointing=true"),
        (LOAD + "SFTTrainer(model, args=SFTConfig(fp16=True, **rest))", "precision=fp16 gradient_checkpointing=?"),
        (LOAD + "Trainer(model, args=made_elsewhere())", "precision=? batch_size=? quantization=none"),
        ("Trainer(Auto.from_pretrained(name, **rest))", "model=? quantization=? weights_dtype=? precision=fp32"),
        ("Trainer(build())", "quantization=? peft=?"),
        (LOAD + "if wanted:\n    LoraConfig()\nTrainer(model)", "peft=?"),
        (LOAD + "from mine import adapt\nmodel = adapt(model)\nTrainer(model)", "peft=?"),
        (LOAD + "half = True\nhalf = ask()\nTrainingArguments(fp16=half)", "precision=?"),
        (LOAD + "args = TrainingArguments()\nargs.bf16 = ask()", "precision=?"),
        (LOAD + "model.half()\nPrefixTuningConfig()", "peft=prefix weights_dtype=fp16 precision=? framework=?"),
        (LOAD + "BitsAndBytesConfig(load_in_8bit=True)\nVeraConfig()\nTrainer(model)", "quantization=none peft=other"),
        (
            "from unsloth import FastLanguageModel\nmodel, _ = FastLanguageModel.from_pretrained(model_name='m')\n"
            "model = FastLanguageModel.get_peft_model(model, r=16)\nSFTTrainer(model=model, args=SFTConfig())",
            "framework=unsloth quantization=4bit peft=lora gradient_checkpointing=true precision=? weights_dtype=?",
        ),
    ],
)
def test_scripts(code, facts):
    holds(check(*STACK, job=write("train.py", HEAD + code)), facts)


HALF = "model = Auto.from_pretrained('org/model', torch_dtype=torch.float16)\n"
FOR_PARAMETERS = "for p in model.parameters(): "
KBIT = "model = prepare_model_for_kbit_training(model)"


@pytest.mark.parametrize(
    ("code", "facts"),
    [
        (FOR_PARAMETERS + "p.data = p.data.float()", "weights_dtype=?"),
        (FOR_PARAMETERS + "p.data = p.to(torch.float32)", "weights_dtype=?"),
        ("for m in model.modules(): m.to(dtype=torch.float32)", "weights_dtype=?"),
        ("cast_mixed_precision_params(model, torch.float16)", "weights_dtype=?"),
        ("if wide: model.float()", "weights_dtype=?"),
        ("model.float()", "weights_dtype=fp32"),
        ("loss = logits.float().mean()\nmodel.to('cuda')", "weights_dtype=fp16 peft=none"),
        (KBIT, "weights_dtype=? gradient_checkpointing=false"),
        (f"model = Auto.from_pretrained(name, **rest)\n{KBIT}", "weights_dtype=? gradient_checkpointing=?"),
        (FOR_PARAMETERS + "p.requires_grad = False", "peft=? weights_dtype=fp16"),
        ("model.model.requires_grad_(False)", "peft=?"),
        (FOR_PARAMETERS + "p.requires_grad = False\nLoraConfig()", "peft=lora"),
        ("output.requires_grad_(True)", "peft=none"),
    ],
)
def test_what_is_done_to_the_loaded_model(code, facts):
    holds(check(*STACK, job=write("train.py", f"{HEAD}{HALF}{code}\nTrainer(model)")), facts)


STUDENT = "Auto.from_pretrained('org/small', torch_dtype=torch.bfloat16)"


@pytest.mark.parametrize(
    ("code", "facts"),
    [
        (f"student = {STUDENT}\nmodel.half()\nTrainer(model=student)", "model=org/small weights_dtype=bf16"),
        (f"base = {STUDENT}\nadapted = get_peft_model(base, c)\nTrainer(adapted)", "model=org/small"),
        (f"def build():\n    return {STUDENT}\nTrainer(model_init=build)", "model=org/small"),
        (f"def fit(net):\n    Trainer(net)\nfit({STUDENT})", "model=org/small"),
        (f"other = {STUDENT}\nTrainer(model)", "model=org/model weights_dtype=fp16"),
        (f"student = {STUDENT}\nTrainer(Both(student, model))", "model=? weights_dtype=?"),
        ("Trainer(Auto.from_config(model.config))", "model=? weights_dtype=? peft=?"),
        ("SFTTrainer('org/small')", "model=org/small"),
    ],
)
def test_of_two_models_the_trainers_counts(code, facts):
    holds(check(*STACK, job=write("train.py", HEAD + HALF + code)), facts)


def test_a_flag_that_the_script_never_parses_changes_nothing():
    write("train.py", HEAD + QLORA)
    holds(check(*STACK, command="python train.py --bf16"), "precision=fp16 quantization=4bit")


def test_parsed_arguments_have_defaults_only_once_the_command_is_known():
    parses = "mine, parsed = HfArgumentParser((Mine, TrainingArguments)).parse_args_into_dataclasses()"
    write("train.py", f"{HEAD}{LOAD}{parses}\nTrainer(model, args=parsed)")
    holds(check(*STACK, job="train.py"), "precision=?")
    holds(check(*STACK, command="python train.py"), "precision=fp32")
    holds(check(*STACK, command="python train.py $EXTRA"), "precision=?")


def test_a_notebook():
    sources = ["%%capture\n!pip install \\\n  trl\nif x:\n    %cd here", HEAD + QLORA, "not python at all ("]
    cells = [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    answer = check(job=write("train.ipynb", json.dumps({"cells": [{"cell_type": "markdown", "source": "#"}, *cells]})))
    holds(answer, "quantization=4bit peft=lora")
    assert "cell 4, line 1" in gaps(answer)


@pytest.mark.parametrize(
    ("code", "message"),
    [("x = 1\ndef (", "train.py, line 2: not valid Python"), ("print(1)", "How train.py trains is unknown")],
)
def test_a_script_that_is_not_understood_is_a_gap(code, message):
    assert message in gaps(check(job=write("train.py", code)))


CALLED = st.sampled_from(
    [
        "Auto.from_pretrained",
        "Trainer",
        "SFTConfig",
        "LoraConfig",
        "BitsAndBytesConfig",
        "dict",
        "TrlParser",
        "model.to",
    ]
)
NAMED = st.sampled_from(["", "*", "**", "bf16=", "args=", "quantization_config=", "model_init_kwargs=", "fsdp=", "r="])
EXPRESSIONS = st.recursive(
    st.sampled_from(
        ["a", "b", "True", "None", "'x'", "b'x'", "torch.half", "{**a}", "{'': [a, a]}", "(a if b else 1)"]
    ),
    lambda inner: st.builds("{}({}{})".format, CALLED, NAMED, inner),
    max_leaves=4,
)


@given(st.lists(st.builds("{}{}".format, st.sampled_from(["a = ", "b = ", "if a: ", ""]), EXPRESSIONS), max_size=5))
def test_any_script_is_read_or_refused(lines):
    with suppress(EnvdoctorError):
        read_with(
            transformers.DIALECT.read,
            read_script(
                parse_python(HEAD + "\n".join(lines), "t.py"), "t.py", ScriptInputs({}, {}, complete=True)
            ).settings,
        )
