"""A script's flags give a known fact only where they are seen to reach a library."""

import argparse
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.frameworks.shared.flags import script_arguments
from envdoctor.jobs.script.options import ScriptInputs, read_options
from envdoctor.jobs.script.syntax import ScriptTree, parse_python
from envdoctor.model.settings import UNKNOWN
from envdoctor.model.source import COMMAND
from tests.support.jobs import (
    stands,
    troubles,
)
from tests.support.scripts import LOAD, PARSED, TRL_PARSER, check_launched, check_script, trains

WHOLE_FREEZE = [f"{name}==1.0" for name in ("filelock", "typing-extensions", "sympy", "networkx", "jinja2")]
OWN_FLAGS = """
def parse():
    parser = argparse.ArgumentParser()
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--use_flash_attn", type=bool, default=False)
    parser.add_argument("--use-lora", action="store_true")
    parser.add_argument("--no_checkpointing", action="store_true")
    parser.add_argument("--bits", type=int, default=16)
    parser.add_argument("-b", "--batch", dest="size", type=int, default=2)
    return parser.parse_args()
args = parse()
"""
FLASH = "Trainer(Auto.from_pretrained('m', attn_implementation='flash_attention_2' if args.use_flash_attn else 'sdpa'))"
LORA = LOAD + "if args.use_lora:\n    model = get_peft_model(model, LoraConfig())\nTrainer(model)"
FOUR_BITS = """config = None
if args.bits == 4:
    config = BitsAndBytesConfig(load_in_4bit=True)
Trainer(Auto.from_pretrained('m', quantization_config=config))"""


@pytest.mark.parametrize(
    ("code", "flags", "facts"),
    [
        (trains(""), "--bf16 --use_flash_attn 1 --bits 4", "precision=fp32 attention=? quantization=?"),
        (trains("fp16=True"), "--bf16", "precision=fp16"),
        (trains("bf16=args.bf16"), "--bf16", "precision=bf16"),
        (trains("bf16=args.bf16"), "", "precision=fp32"),
        (trains("bf16=args.bf16"), "$MORE", "precision=?"),
        (trains("fp16=not args.bf16"), "", "precision=fp16"),
        (trains("bf16=args.bf16 and supported()"), "--bf16", "precision=bf16~"),
        ("args.bf16 = supported()\n" + trains("bf16=args.bf16"), "--bf16", "precision=bf16~"),
        ("for k, v in more: setattr(args, k, v)\n" + trains("bf16=args.bf16"), "", "precision=?"),
        (trains("per_device_train_batch_size=args.size"), "-b 3", "batch_size=3"),
        (trains("per_device_train_batch_size=args.size"), "", "batch_size=2"),
        (trains("per_device_train_batch_size=args.size"), "--bat 3", "batch_size=?"),
        (
            trains("gradient_checkpointing=not args.no_checkpointing"),
            "--no_checkpointing",
            "gradient_checkpointing=false",
        ),
        (FLASH, "--use_flash_attn True", "attention=flash_attention_2"),
        (FLASH, "--use_flash_attn False", "attention=flash_attention_2"),  # bool("False") is true
        (FLASH, "", "attention=sdpa"),
        ("def run(half):\n  Trainer(args=TrainingArguments(bf16=half))\nrun(args.bf16)", "--bf16", "precision=bf16"),
        ("def run(half):\n  Trainer(args=TrainingArguments(bf16=half))\nrun(False)\nrun(True)", "", "precision=?"),
        ("from mine import merged\nargs = merged(args)\n" + trains("bf16=args.bf16"), "", "precision=?"),
        (LORA, "--use-lora", "peft=lora"),
        (LORA, "", "peft=none"),
        (FOUR_BITS, "--bits 4", "quantization=4bit"),
        (FOUR_BITS, "", "quantization=none"),
        ("from mine import build\nTrainer(build(args))", "--use-lora --bits 4", "peft=lora~ quantization=4bit~"),
    ],
)
def test_flags_of_the_scripts_own(code, flags, facts):
    stands(check_launched(OWN_FLAGS + code, flags), facts)


def test_options_are_unknown_without_the_command():
    stands(check_script(OWN_FLAGS + LORA), "peft=?")


def test_only_a_flag_that_reaches_the_loader_is_an_error():
    def severity(code):
        answer = check_launched(OWN_FLAGS + code, "--use_flash_attn True", *WHOLE_FREEZE)
        return troubles(answer).get("flash-attention-missing")

    assert severity(FLASH) == "error"
    assert severity("from mine import build\nTrainer(build(args))") == "warning"
    assert severity(trains("")) is None


HELPERS = "quantization_config=get_quantization_config(options), peft_config=get_peft_config(options)"


@pytest.mark.parametrize(
    ("code", "flags", "facts"),
    [
        (PARSED + LOAD + "Trainer(model, args=args)", "--bf16", "precision=bf16 optimizer=adafactor peft=none"),
        (PARSED + LOAD + "Trainer(model, args=args)", "--optim sgd --use_lora", "optimizer=sgd peft=?"),
        (PARSED + LOAD + "Trainer(model, args=args)", "--max_length 9", "sequence_length=9~"),
        (PARSED + LOAD + "args.bf16 = supported()\nTrainer(model, args=args)", "--bf16", "precision=bf16~"),
        (PARSED + trains(""), "--bf16", "precision=fp32"),
        (PARSED + LOAD + "loop(model, args)", "--bf16", "precision=bf16~"),
        (
            PARSED + "Trainer(Auto.from_pretrained('m', load_in_4bit=mine.load_in_4bit))",
            "--load_in_4bit",
            "quantization=4bit",
        ),
        (
            TRL_PARSER + f"SFTTrainer(options.model_name_or_path, args=args, {HELPERS})",
            "--use_peft --load_in_8bit",
            "peft=lora quantization=8bit",
        ),
        (
            TRL_PARSER + f"SFTTrainer(options.model_name_or_path, args=args, {HELPERS})",
            "--model_name_or_path m",
            "model=m peft=none quantization=none",
        ),
        (TRL_PARSER + "SFTTrainer('m', args=args)", "--use_peft --load_in_8bit", "peft=? quantization=?"),
    ],
)
def test_flags_of_a_librarys_parser(code, flags, facts):
    stands(check_launched(code, flags), facts)


DECLARATIONS = [
    "action='store_true'",
    "action='store_false'",
    "type=int, default=3",
    "type=int, default='3'",
    "type=bool",
    "type=float, dest='other'",
    "default='x'",
    "nargs='?', const=1",
    "action='append'",
]
NAMES = ["--alpha", "--alpha-beta", "--no_alpha", "--no-cache"]


@settings(derandomize=True, max_examples=150)
@given(
    st.dictionaries(st.sampled_from(NAMES), st.sampled_from(DECLARATIONS), min_size=1),
    st.lists(st.sampled_from([*NAMES, "--alph", "--no_a", "--alpha=4", "0", "4", "False"]), max_size=4),
)
def test_options_are_what_argparse_makes_of_them_or_unknown(declared, words):
    code = "import argparse\nparser = argparse.ArgumentParser()\n"
    code += "".join(f"parser.add_argument({name!r}, {how})\n" for name, how in declared.items())
    real = {"argparse": argparse}
    exec(code, real)
    try:
        expected = vars(real["parser"].parse_args(words))
    except SystemExit:
        return
    tree = ScriptTree(parse_python(code + "args = parser.parse_args()", "t.py"), "t.py", {})
    values = read_options(tree, ScriptInputs(script_arguments(words, COMMAND)[0], {}, complete=True)).values
    known = {name: value for name, value in values.items() if value is not UNKNOWN}
    assert known == {name: expected[name] for name in known}, shlex.join(words)
