"""A flag or a config's key gives a known fact only if its reader is known. Otherwise the fact is assumed."""

import pytest

from tests.support.jobs import (
    check,
    gaps,
    stands,
    write,
)
from tests.support.scripts import LLAMAFACTORY, STACK, TRL_PARSER, check_launched, trains


def test_the_flags_of_a_script_that_was_not_found_are_assumed():
    stands(check(*STACK, command="python gone.py --bf16 --use_peft"), "precision=bf16~ peft=lora~ quantization=?")


AXOLOTL = "base_model: m\nadapter: qlora\nbf16: true\ndatasets: [{path: d}]\n"
TRL = "model_name_or_path: m\nbf16: true\npacking: true\n"
READS_YAML = "config = yaml.safe_load(open(sys.argv[1]))\n"


@pytest.mark.parametrize("config", [AXOLOTL, LLAMAFACTORY, TRL, "base_model: m\ncutoff_len: 9\nbf16: true"])
@pytest.mark.parametrize(("arguments", "precision"), [("", "fp32"), ("bf16=config['bf16']", "bf16~")])
def test_a_config_that_the_script_reads_itself(config, arguments, precision):
    write("job.yaml", config)
    answer = check_launched(READS_YAML + trains(arguments), "job.yaml")
    stands(answer, f"framework=transformers trainer=? precision={precision}")
    assert "job.yaml is not read by a program that envdoctor knows" in gaps(answer)
    stands(check(*STACK, job=["job.yaml", "train.py"]), "framework=transformers trainer=?")


def test_a_config_that_a_library_reads_for_the_script():
    write("job.yaml", "bf16: false\nfp16: true\nlearning_rate: 1")
    stands(check_launched(TRL_PARSER + "SFTTrainer('m', args=args)", "--config job.yaml"), "precision=fp16")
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
