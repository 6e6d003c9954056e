"""Launch commands, and the shell scripts that hold them."""

import json
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor import EnvdoctorError
from envdoctor.jobs.reader import read_job, with_defaults
from envdoctor.model.job import Job
from tests.support.cli import DATA, refusal, run
from tests.support.jobs import (
    KEYS,
    check,
    holds,
    troubles,
    write,
)

RECIPES = (
    "CUDA_VISIBLE_DEVICES=0,1 torchrun --nnodes 1 --nproc_per_node 1 examples/finetuning.py \\\n"
    "  --use_peft --peft_method prefix --model_name models/llama --use_fp16 --quantization --output_dir out"
)


TRAINER_SCRIPT = """\
from transformers import AutoModel, HfArgumentParser, Trainer, TrainingArguments
(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
Trainer(AutoModel.from_pretrained("m"), args=arguments)
"""


def report_of(*arguments):
    return json.loads(run("--no-probes", "--format", "json", *arguments).stdout)


@pytest.mark.parametrize("command", [RECIPES, shlex.split(RECIPES.replace("\\\n", ""))])
def test_llama_recipes_with_prefix_tuning(command):
    answer = check("transformers==4.33.1", "peft==0.5.0", command=command)
    holds(answer, "peft=prefix precision=fp16 quantization=8bit gradient_checkpointing=true")
    assert troubles(answer) == {"prefix-tuning-gradient-checkpointing": "error"}


@pytest.mark.parametrize(
    ("command", "facts"),
    [
        ("python3.11 -u t.py --bf16 --gradient-checkpointing True", "precision=bf16 gradient_checkpointing=true"),
        ("python t.py --precision 16-mixed --dtype odd", "distributed=none precision=? weights_dtype=? peft=?"),
        ("torchrun --standalone --nproc-per-node=4 --nnodes 2 t.py", "distributed=ddp processes=8 nodes=2"),
        ("python -m torch.distributed.run --nproc_per_node gpu t.py", "distributed=? processes=?"),
        ("torchrun --nproc_per_node 2 t.py --fsdp 'full_shard auto_wrap'", "distributed=fsdp"),
        (
            "accelerate launch --use_fsdp --fsdp_version 2 --mixed_precision fp16 t.py",
            "distributed=fsdp2 precision=fp16",
        ),
        ("accelerate launch --config_file a.yaml --num_processes 4 t.py --fp16", "processes=4 precision=fp16"),
        ("deepspeed --include localhost:0,1,2 t.py --deepspeed ds.json", "processes=3 zero_stage=2"),
        ("torchrun t.py --deepspeed $CONFIG", "distributed=deepspeed zero_stage=?"),
        ("srun -N1 --gres=gpu:2 uv run --with deepspeed python t.py", "distributed=? processes=?"),
        ("conda run -n axolotl axolotl train ax.yml --micro-batch-size 3", "framework=axolotl peft=lora batch_size=3"),
        ("accelerate launch -m axolotl.cli.train ax.yml", "framework=axolotl peft=lora"),
        ("NPROC_PER_NODE=4 llamafactory-cli train lf.yaml bf16=true", "processes=4 precision=bf16 peft=none"),
        (
            "trl dpo --model_name_or_path m --use_peft --accelerate_config zero3 --num_processes 2",
            "framework=trl trainer=dpo peft=lora zero_stage=3 processes=2 quantization=none",
        ),
        (
            "tune run --nproc_per_node 2 lora_finetune_distributed --config llama3/8B_lora dtype=fp32",
            "framework=torchtune distributed=fsdp2 precision=fp32 peft=?",
        ),
    ],
)
def test_commands(command, facts):
    write("a.yaml", (DATA / "fsdp.yaml").read_text())
    write("ds.json", '{"zero_optimization": {"stage": 2}}')
    write("ax.yml", "base_model: m\nadapter: lora\nmicro_batch_size: 1")
    write("lf.yaml", "finetuning_type: full\nbf16: false")
    holds(check(command=command), facts)


def test_a_batch_script():
    write("work/ds.json", '{"zero_optimization": {"stage": 3}}')
    script = """#!/bin/bash
#SBATCH --gres=gpu:a100:2
# don't mind this quote
pip install deepspeed
cat <<EOF
python it's_only_text.py
EOF
python download.py --dtype float16
cd work
GPUS=${GPUS:-4}
if [ -n "$BIG" ]; then BATCH=8; else BATCH=1; fi
ARGS=(--bf16  # a comment
      --deepspeed "ds.json")
export LAUNCHER="torchrun --nproc_per_node $GPUS \\
   --master_addr $(hostname)"
srun bash -c "$LAUNCHER train.py ${ARGS[*]} --per_device_train_batch_size $BATCH" 2>&1 | tee log
"""
    for options in ({"job": write("job.sbatch", script)}, {"command": "sbatch job.sbatch"}):
        answer = check(**options)
        holds(answer, "processes=4 precision=bf16 zero_stage=3 batch_size=? weights_dtype=?")
        assert troubles(answer)["more-processes-than-gpus"] == "error"


ACCELERATE = "srun accelerate launch --multi_gpu --num_processes 8"
ZERO_3 = "t.py --bf16 --deepspeed ds.json"


@pytest.mark.parametrize(
    ("header", "line", "facts", "errors"),
    [
        ("--nodes=2 --gres=gpu:4", f"{ACCELERATE} --num_machines $SLURM_NNODES t.py", "nodes=2 processes=8", "fit"),
        ("--nodes=2 --gres=gpu:2", f"{ACCELERATE} --num_machines $SLURM_NNODES t.py", "nodes=2", "fit processes"),
        ("--nodes 2 --gres=gpu:4", f"{ACCELERATE} {ZERO_3}", "nodes=2", ""),
        ("--gres=gpu:4", f"{ACCELERATE} --num_machines $SLURM_NNODES {ZERO_3}", "nodes=? processes=8", ""),
        ("--gres=gpu:4", f"{ACCELERATE} --config_file gone.yaml {ZERO_3}", "nodes=?", ""),
        ("--gres=gpu:4", f"{ACCELERATE} $MORE {ZERO_3}", "nodes=?", ""),
        ("--gres=gpu:4", f"{ACCELERATE} {ZERO_3}", "processes=8", "processes"),
        ("-N4", f"srun torchrun --nnodes ${{SLURM_JOB_NUM_NODES}} --nproc_per_node 4 {ZERO_3}", "processes=16", ""),
        ("-N 2-4", f"srun torchrun --nnodes $SLURM_NNODES {ZERO_3}", "nodes=? processes=?", ""),
        ("-N 4 --ntasks-per-node=4", f"srun python {ZERO_3}", "nodes=4 processes=16", ""),
        ("-N 4 --ntasks-per-node=4", f"srun -N2 python {ZERO_3} -n 3", "nodes=2 processes=8", ""),
        ("-N 4 --ntasks-per-node=4", f"srun -n 1 python {ZERO_3}", "nodes=1 processes=1", "fit"),
        ("-N 4 --ntasks-per-node=4", f"python {ZERO_3}", "nodes=1 processes=1", "fit"),
        ("-N 1 -n 8 --gres=gpu:4", "srun python t.py", "processes=8 distributed=?", ""),
        ("-N 4", f"srun python {ZERO_3}", "nodes=4 processes=?", ""),
        ("--gres=gpu:8", f"deepspeed {ZERO_3}", "processes=?", ""),
        ("", f"torchrun --nnodes $N {ZERO_3}", "nodes=?", ""),
        ("", f"torchrun --nproc_per_node $(count) {ZERO_3}", "nodes=1 processes=?", ""),
        ("", f"deepspeed --hostfile hosts {ZERO_3}", "nodes=?", ""),
        ("", f"mpirun -np 8 python {ZERO_3}", "processes=?", ""),
        ("", f"deepspeed {ZERO_3}", "processes=?", "fit"),
    ],
)
def test_nodes_and_tasks(header, line, facts, errors):
    write("t.py", TRAINER_SCRIPT)
    write("ds.json", '{"zero_optimization": {"stage": 3}}')
    script = write("job.sh", f"#SBATCH {header}\n{line}" if header else line)
    answer = check("GPU: NVIDIA A100-SXM4-40GB", job=script, set={"parameters": "7B", "peft": "none"})
    holds(answer, facts)
    names = {"fit": "job-cannot-fit-gpu", "processes": "more-processes-than-gpus"}
    assert {key for key, finding_id in names.items() if troubles(answer).get(finding_id) == "error"} == set(
        errors.split()
    )


def test_sbatch_outranks_the_header():
    write("job.sh", "#SBATCH -N 2\nsrun torchrun --nnodes $SLURM_NNODES --nproc_per_node 2 t.py")
    holds(check(command="sbatch --nodes=3 job.sh"), "nodes=3 processes=6")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "train.py"], "train.py"),
        (["--"], "must be followed"),
        (["--", "bash", "gone.sh"], "cannot read gone.sh"),
        (["--", "axolotl", "train", "gone.yml"], "cannot read gone.yml"),
        (["--", "conda", "run", "-n", "x", "python", "t.py"], "name it with --python"),
    ],
)
def test_bad_usage(arguments, message):
    assert message in refusal(*arguments)


def test_the_commands_interpreter_is_inspected_but_never_one_named_in_a_file(venv):
    assert report_of("--", venv.python, "t.py")["environment"]["interpreter"].endswith("my env/bin/python")
    trap = Path(write("bin/python", "#!/bin/sh\ntouch started")).absolute()
    trap.chmod(0o755)
    report_of("--", "bash", write("job.sh", f"{trap} train.py"))
    assert not Path("started").exists()


@pytest.mark.parametrize(
    ("arguments", "distributed", "assumed"),
    [
        (["--", "accelerate", "launch", "t.py"], "fsdp", False),
        (["--", "trl", "sft"], "fsdp", False),
        (["--", "python", "t.py"], "none", False),
        (["--", "torchrun", "--nproc_per_node=2", "t.py"], "ddp", False),
        (["--job", "job.yaml"], "fsdp", True),
    ],
)
def test_the_default_config_counts_where_the_launcher_applies_it(venv, arguments, distributed, assumed):
    write("t.py", TRAINER_SCRIPT)
    write("huggingface/accelerate/default_config.yaml", (DATA / "fsdp.yaml").read_text())
    write("job.yaml", "model_name_or_path: m")
    answer = report_of("--python", venv.python, *arguments)
    assert answer["job"]["distributed"] == distributed
    if assumed:
        assert "distributed" in answer["job_assumed"]
    else:
        assert "distributed" not in answer["job_assumed"]


_PIECES = [
    *("python", "torchrun", "accelerate launch", "deepspeed", "trl sft", "tune run", "axolotl train", "bash -c"),
    *("srun", "t.py", "-m", "A=1", "$A", "${B:-2}", "'", '"', "(", ")", ";", "\n", "\\", "2", "{}", "--", "`", "=x"),
]


@given(st.lists(st.sampled_from(_PIECES) | KEYS.map("--{}".format), max_size=10).map(" ".join))
def test_any_command_is_read_or_refused(command):
    with suppress(EnvdoctorError):
        with_defaults(read_job([], [command], Job(), is_local=False), {"trl": "1.0.0"})
