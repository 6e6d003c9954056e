"""Which trainer a script uses, and whether its defaults hold."""

import pytest

from tests.support.jobs import (
    stands,
)
from tests.support.scripts import LOAD, check_script, trains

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
    stands(check_script(code), facts)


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
    stands(check_script(code), facts)
