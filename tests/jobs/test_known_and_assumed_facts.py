"""A job fact is known only where every link to the library is. A guess is assumed, and the rest is unknown."""

import argparse
import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.frameworks.shared.flags import script_arguments
from envdoctor.jobs.script.options import Inputs, read_options
from envdoctor.jobs.script.syntax import ScriptTree, parse_python
from envdoctor.model.settings import UNKNOWN
from envdoctor.model.source import COMMAND
from tests.support.jobs import (
    check,
    gaps,
    stands,
    troubles,
    write,
)

STACK = ("transformers==4.57.6", "trl==0.25.1")
WHOLE_FREEZE = [f"{name}==1.0" for name in ("filelock", "typing-extensions", "sympy", "networkx", "jinja2")]
HEAD = """import argparse, torch, transformers, yaml
from dataclasses import dataclass, field
from transformers import AutoModelForCausalLM as Auto, BitsAndBytesConfig, HfArgumentParser, Trainer, TrainingArguments
from peft import LoraConfig, get_peft_model
from trl import DPOConfig, DPOTrainer, ModelConfig, SFTConfig, SFTTrainer, TrlParser
from trl import get_peft_config, get_quantization_config
"""
LOAD = "model = Auto.from_pretrained('org/model')\n"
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


def launched(code, flags, *packages):
    return check(*STACK, *packages, command=f"python {write('train.py', HEAD + code)} {flags}")


def read(code, *packages):
    return check(*STACK, *packages, job=write("train.py", HEAD + code))


def trains(arguments):
    return f"{LOAD}Trainer(model, args=TrainingArguments({arguments}))"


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
    stands(launched(OWN_FLAGS + code, flags), facts)


def test_options_are_unknown_without_the_command():
    stands(read(OWN_FLAGS + LORA), "peft=?")


def test_only_a_flag_that_reaches_the_loader_is_an_error():
    def severity(code):
        answer = launched(OWN_FLAGS + code, "--use_flash_attn True", *WHOLE_FREEZE)
        return troubles(answer).get("flash-attention-missing")

    assert severity(FLASH) == "error"
    assert severity("from mine import build\nTrainer(build(args))") == "warning"
    assert severity(trains("")) is None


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
OF_TRL = "args, options = TrlParser((SFTConfig, ModelConfig)).parse_args_and_config()\n"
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
            OF_TRL + f"SFTTrainer(options.model_name_or_path, args=args, {HELPERS})",
            "--use_peft --load_in_8bit",
            "peft=lora quantization=8bit",
        ),
        (
            OF_TRL + f"SFTTrainer(options.model_name_or_path, args=args, {HELPERS})",
            "--model_name_or_path m",
            "model=m peft=none quantization=none",
        ),
        (OF_TRL + "SFTTrainer('m', args=args)", "--use_peft --load_in_8bit", "peft=? quantization=?"),
    ],
)
def test_flags_of_a_librarys_parser(code, flags, facts):
    stands(launched(code, flags), facts)


def test_the_flags_of_a_script_that_was_not_found_are_assumed():
    stands(check(*STACK, command="python gone.py --bf16 --use_peft"), "precision=bf16~ peft=lora~ quantization=?")


AXOLOTL = "base_model: m\nadapter: qlora\nbf16: true\ndatasets: [{path: d}]\n"
LLAMAFACTORY = "model_name_or_path: m\nstage: dpo\nfinetuning_type: lora\nbf16: true\n"
TRL = "model_name_or_path: m\nbf16: true\npacking: true\n"
READS_YAML = "config = yaml.safe_load(open(sys.argv[1]))\n"


@pytest.mark.parametrize("config", [AXOLOTL, LLAMAFACTORY, TRL, "base_model: m\ncutoff_len: 9\nbf16: true"])
@pytest.mark.parametrize(("arguments", "precision"), [("", "fp32"), ("bf16=config['bf16']", "bf16~")])
def test_a_config_that_the_script_reads_itself(config, arguments, precision):
    write("job.yaml", config)
    answer = launched(READS_YAML + trains(arguments), "job.yaml")
    stands(answer, f"framework=transformers trainer=? precision={precision}")
    assert "job.yaml is not read by a program that envdoctor knows" in gaps(answer)
    stands(check(*STACK, job=["job.yaml", "train.py"]), "framework=transformers trainer=?")


def test_a_config_that_a_library_reads_for_the_script():
    write("job.yaml", "bf16: false\nfp16: true\nlearning_rate: 1")
    stands(launched(OF_TRL + "SFTTrainer('m', args=args)", "--config job.yaml"), "precision=fp16")
    write("job.yaml", LLAMAFACTORY)
    write("train.py", "from llamafactory.train.tuner import run_exp\nrun_exp()")
    stands(check(command="python train.py job.yaml"), "framework=llamafactory trainer=dpo peft=lora")
    stands(check(command="python gone.py job.yaml"), "framework=? trainer=dpo~ peft=lora~ batch_size=?")


@pytest.mark.parametrize(
    ("config", "facts"),
    [
        (AXOLOTL, "framework=axolotl trainer=sft quantization=4bit"),
        (AXOLOTL + "reward_model: true", "trainer=other"),
        (AXOLOTL + "auto_resume_from_checkpoints: true", "resume=?"),
        ("distributed_type: 'NO'\nnum_processes: 8", "distributed=none processes=1"),
        (AXOLOTL + "fsdp_config: {activation_checkpointing: true}", "gradient_checkpointing=?"),
        ("distributed_type: ddp\nlearning_rate: 1", "distributed=?"),
        ("model_type: mine\nlr: 1", "model_type=?"),
        (AXOLOTL + "batch_size: 8", "gradient_accumulation=?"),
        ("base_model: m\nadapter: qlora", "framework=axolotl~ quantization=4bit~"),
        ("base_model: m\nadapter: lora\ndata_path: d.json", "framework=? quantization=? model=m~"),
        ("base_model: m\nmicro_batch_size: 2", "framework=? peft=? batch_size=2~"),
        ("model_name: m\ncutoff_len: 9", "framework=? peft=? gradient_checkpointing=?"),
        ("model: m\ntuner_type: lora\nper_device_train_batch_size: 2", "peft=? batch_size=2~"),
        (
            "model_name_or_path: m\nfp16: true\nuse_flash_attn: true",
            "precision=fp16 peft=none~ attention=flash_attention_2~",
        ),
        (TRL + "num_generations: 4", "framework=trl trainer=grpo~"),
        (LLAMAFACTORY + "flash_attn: fa2", "attention=?"),  # it falls back without flash-attn
        (LLAMAFACTORY + "optim: sgd\nuse_galore: true", "optimizer=?"),
        ("model: {_component_: mine.build}", "framework=torchtune peft=? quantization=?"),
    ],
)
def test_a_config_on_its_own(config, facts):
    stands(check(*STACK, job=write("job.yaml", config)), facts)


V1 = "model: m\ntrain_dataset: d.yaml\ncutoff_len: 64\nmodel_class: llm\n"
FSDP2 = "dist_config: {name: fsdp2}\n"


@pytest.mark.parametrize(
    ("version", "extra", "facts"),
    [
        ("0.9.5", FSDP2, "framework=llamafactory peft=none precision=bf16 weights_dtype=fp32 distributed=fsdp2"),
        ("0.9.5", "", "precision=? batch_size=1 gradient_checkpointing=true trainer=? model=m quantization=none"),
        ("0.9.4", FSDP2, "precision=fp32 gradient_checkpointing=?"),
        ("0.9.5", FSDP2 + "bf16: false\nglobal_batch_size: 8", "precision=fp32 gradient_accumulation=?"),
        ("0.9.5", "peft_config: {name: lora}\nquant_config: {name: bnb}", "peft=lora quantization=4bit"),
        ("0.9.5", "peft_config: {name: freeze}\nquant_config: {name: auto}", "peft=other quantization=none"),
        ("0.9.5", "quant_config: {name: auto, quantization_bit: 8}", "quantization=8bit"),
        ("0.9.5", "dist_config: {name: deepspeed, config_file: ds.json}", "distributed=deepspeed zero_stage=2"),
    ],
)
def test_llamafactorys_second_format(version, extra, facts):
    write("ds.json", '{"zero_optimization": {"stage": 2}}')
    job = write("job.yaml", V1 + extra)
    stands(check(f"llamafactory=={version}", job=job), facts)
    stands(check(f"llamafactory=={version}", command=f"USE_V1=1 llamafactory-cli train {job}"), facts)


UNSLOTH = "from unsloth import FastModel, FastSentenceTransformer\nmodel, _ = FastModel.from_pretrained({})\n"
EMBEDDER = """from unsloth import FastSentenceTransformer as Fast
from sentence_transformers import SentenceTransformerTrainer
model = Fast.get_peft_model(Fast.from_pretrained('m'){})
SentenceTransformerTrainer(model=model)"""


@pytest.mark.parametrize(
    ("code", "facts"),
    [
        (
            LOAD + "from mine import prepare\nprepare(model)\nTrainer(model)",
            "peft=? gradient_checkpointing=? quantization=? weights_dtype=?",
        ),
        ("Trainer(Auto.from_pretrained('m', dtype=torch.half, load_in_4bit=ask()))", "weights_dtype=fp16~"),
        (trains("fp16=torch.__version__ >= '2'"), "precision=?"),
        ("apex = None\ntry: import apex\nfinally: pass\n" + trains("fp16=apex is not None"), "precision=?"),
        (trains("resume_from_checkpoint='last'") + ".train()", "resume=false"),
        (trains("") + ".train(resume_from_checkpoint=True)", "resume=true"),
        ("Trainer(args=TrainingArguments(optim='adamw_8bit'), optimizers=mine)", "optimizer=?"),
        ("teacher = Auto.from_pretrained('m', dtype=torch.half)\nAdam(net.parameters())", "weights_dtype=fp16~"),
        ("net = Auto.from_pretrained('m', dtype=torch.half)\nAdam(net.parameters())", "weights_dtype=fp16"),
        (LOAD + "from mine import *\nprepare(model)\nTrainer(model)", "peft=?"),
        (
            LOAD + "from mine import upload\nTrainer(model).train()\nupload(model)",
            "peft=none gradient_checkpointing=false",
        ),
        (
            "from mine import build\nTrainer(build(), args=TrainingArguments(gradient_checkpointing=False))",
            "gradient_checkpointing=?",
        ),
        (
            "from ipex_llm.transformers import AutoModel\nTrainer(AutoModel.from_pretrained('m', load_in_4bit=True))",
            "quantization=4bit~",
        ),
        (
            "from mine import MyTrainer, MyTrainingArguments\nMyTrainer(args=MyTrainingArguments(bf16=True))",
            "framework=? precision=bf16~ batch_size=?",
        ),
        ("class Mine(TrainingArguments):\n    bf16: bool = True\nTrainer(args=Mine())", "precision=bf16"),
        (
            "class Mine(TrainingArguments):\n    def __post_init__(self): self.bf16 = ask()\nTrainer(args=Mine())",
            "precision=?",
        ),
        ("hp = TrainingArguments()\nhp.fp16 = True\nTrainer(args=hp)", "precision=?"),
        (
            "kw = dict(fp16=True)\nif ask(): kw['optim'] = 'sgd'\nTrainer(args=TrainingArguments(**kw))",
            "precision=fp16 optimizer=?",
        ),
        ("kw = dict(fp16=True)\nkw.update(more)\nTrainer(args=TrainingArguments(**kw))", "precision=?"),
        ("TrainingArguments(fp16=True)\nTrainer(args=TrainingArguments(bf16=True))", "precision=bf16"),
        (
            "half = True\nfor _ in runs:\n    Trainer(args=TrainingArguments(fp16=half))\n    half = False",
            "precision=?",
        ),
        (
            "half = False\ntry:\n    import apex\n    half = True\nexcept ImportError: pass\n" + trains("fp16=half"),
            "precision=?",
        ),
        (
            LOAD
            + "def adapt(m): return get_peft_model(m, LoraConfig())\nif ask(): model = adapt(model)\nTrainer(model)",
            "peft=?",
        ),
        (LOAD + "def adapt(m): return get_peft_model(m, LoraConfig())\nTrainer(adapt(model))", "peft=lora"),
        (LOAD + "def adapt(m): return get_peft_model(m, LoraConfig())\ndef run(): Trainer(model)\nrun()", "peft=none"),
        (
            LOAD + "def adapt(m):\n if x: return m\n return get_peft_model(m, LoraConfig())\nTrainer(adapt(model))",
            "peft=?",
        ),
        (LOAD + "config = LoraConfig()\nSFTTrainer(model, peft_config=config if ask() else None)", "peft=?"),
        (LOAD + "SFTTrainer(model, peft_config=LoraConfig(use_dora=ask()))", "peft=lora~"),
        (LOAD + "if ask():\n    Trainer(get_peft_model(model, LoraConfig()))", "peft=lora"),
        (
            UNSLOTH.format("'m'") + "SFTTrainer(model)",
            "framework=unsloth quantization=4bit batch_size=? gradient_accumulation=? gradient_checkpointing=?",
        ),
        (UNSLOTH.format("'m', load_in_fp8=True") + "SFTTrainer(model)", "quantization=?"),
        (EMBEDDER.format(""), "framework=unsloth trainer=other peft=lora quantization=none gradient_checkpointing=?"),
        (EMBEDDER.format(", use_gradient_checkpointing='unsloth'"), "gradient_checkpointing=true"),
    ],
)
def test_a_default_holds_only_where_the_script_cannot_change_it(code, facts):
    stands(read(code), facts)


@pytest.mark.parametrize(
    ("code", "facts"),
    [
        ("DPOTrainer('m', args=DPOConfig())", "framework=trl trainer=dpo precision=bf16"),
        ("class A(DPOTrainer): ...\nclass B(Mixin, A): ...\nB('m')", "framework=trl trainer=dpo"),
        ("class DPOTrainer(DPOTrainer): ...\nDPOTrainer('m')", "trainer=dpo"),
        ("class KTOTrainer(Trainer): ...\nKTOTrainer(model)", "framework=transformers trainer=?"),
        ("import trl\ntrl.RewardTrainer('m')", "framework=trl trainer=other precision=bf16~"),
        ("from trl.experimental.gspo_token import GRPOTrainer\nGRPOTrainer('m')", "framework=trl trainer=other"),
        (
            "from trl.experimental.x import XConfig, XTrainer\nXTrainer('m', args=XConfig(fp16=True))",
            "trainer=other precision=fp16",
        ),
        ("(SFTTrainer('m') if ask() else DPOTrainer('m')).train()", "framework=trl trainer=?"),
        ("SFTTrainer('m').train()\nDPOTrainer('m').train()", "trainer=?"),
        ("from mine import KTOTrainer\nKTOTrainer(model, args=made())", "framework=? trainer=other~"),
        ("from tokenizers.trainers import BpeTrainer\nBpeTrainer()\nDPOTrainer('m')", "trainer=dpo"),
        ("import lightning as L\nL.Trainer(precision=16).fit(module)", "framework=other precision=?"),
        (
            "from diffusers import UNet2DModel\nUNet2DModel.from_pretrained('m')\nAccelerator(mixed_precision='fp16')",
            "framework=other precision=fp16 peft=?",
        ),
        (LOAD + "for batch in data: model(batch).backward()", "framework=? model=org/model precision=? peft=?"),
    ],
)
def test_the_kind_of_trainer(code, facts):
    stands(read(code), facts)


@pytest.mark.parametrize("name", ["job", "job-default", "trl 1.0 default", "--set"])
def test_the_name_of_a_file_changes_nothing(name):
    write("ds.json", json.dumps({"gradient_accumulation_steps": 8}))
    job = write(name, "model_name_or_path: m\ngradient_accumulation_steps: 4\ndeepspeed: ds.json")
    assert troubles(check(*STACK, job=job)).get("deepspeed-contradicts-trainer") == "error"


@pytest.mark.parametrize(
    ("command", "severity"),
    [(None, "warning"), ("accelerate launch t.py", "error"), ("accelerate launch --num_processes 2 t.py", None)],
)
def test_the_count_of_processes_may_be_a_flag(command, severity):
    job = write("accelerate.yaml", "distributed_type: MULTI_GPU")
    answer = check("accelerate==1.6.0", job=job, command=command or ())
    assert troubles(answer).get("accelerate-processes-missing") == severity


def test_an_accelerate_config_is_only_assumed_under_another_launcher():
    job = write("accelerate.yaml", "distributed_type: 'NO'\nmixed_precision: fp16\ngpu_ids: 0")
    answer = check("accelerate==1.6.0", job=job, command="python t.py")
    stands(answer, "precision=fp16~")
    assert troubles(answer).get("accelerate-unquoted-value") == "warning"


@pytest.mark.parametrize(
    ("extra", "engine", "severity"),
    [
        ("fp8: true", {"bf16": {"enabled": True}}, None),
        ("", {"bf16": {"enabled": False}}, "error"),
        ("", {"gradient_accumulation_steps": 8}, "warning"),
    ],
)
def test_deepspeed_is_compared_with_what_the_trainer_compares(extra, engine, severity):
    write("ds.json", json.dumps(engine))
    answer = check(job=write("job.yaml", f"{LLAMAFACTORY}deepspeed: ds.json\n{extra}"))
    assert troubles(answer).get("deepspeed-contradicts-trainer") == severity


@pytest.mark.parametrize(("flags", "severity"), [("", "error"), ("--ddp_backend gloo", "warning")])
def test_ranks_may_share_a_gpu_without_nccl(flags, severity):
    write("train.py", HEAD + PARSED + "Trainer(args=args)")
    answer = check(command=f"CUDA_VISIBLE_DEVICES=0 torchrun --nproc_per_node 2 train.py {flags}")
    assert troubles(answer).get("more-processes-than-gpus") == severity


@pytest.mark.parametrize(("first", "severity"), [("", "error"), ("import my_models\n", "warning")])
def test_another_module_may_register_the_models_classes(first, severity):
    write("m/config.json", json.dumps({"model_type": "llama", "tokenizer_class": "LLaMATokenizer"}))
    job = write("train.py", f"{first}{HEAD}Trainer(Auto.from_pretrained('m'))")
    assert troubles(check("transformers==4.31.0", job=job)).get("llama-tokenizer-class-unknown") == severity


def test_a_paste_that_names_one_gpu_does_not_count_them():
    command = "torchrun --nproc_per_node 8 t.py"
    assert "more-processes-than-gpus" not in troubles(check("GPU type: NVIDIA A100-SXM4-80GB", command=command))
    listed = ("GPU models and configuration: GPU 0: NVIDIA A100-SXM4-80GB", "Nvidia driver version: 550.54.15")
    assert troubles(check(*listed, command=command)).get("more-processes-than-gpus") == "warning"


_DECLARATIONS = [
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
_NAMES = ["--alpha", "--alpha-beta", "--no_alpha", "--no-cache"]


@settings(derandomize=True, max_examples=150)
@given(
    st.dictionaries(st.sampled_from(_NAMES), st.sampled_from(_DECLARATIONS), min_size=1),
    st.lists(st.sampled_from([*_NAMES, "--alph", "--no_a", "--alpha=4", "0", "4", "False"]), max_size=4),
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
    source = ScriptTree(parse_python(code + "args = parser.parse_args()", "t.py"), "t.py", {})
    values = read_options(source, Inputs(script_arguments(words, COMMAND)[0], {}, complete=True)).values
    known = {name: value for name, value in values.items() if value is not UNKNOWN}
    assert known == {name: expected[name] for name in known}, shlex.join(words)
