"""Which command of a script is the job, how many processes it starts, and jobs that are not understood."""

import json
from pathlib import Path

import pytest

from envdoctor.jobs.launch.command import read_shell_script
from envdoctor.jobs.reader import read_job
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job
from envdoctor.model.source import Source
from tests.support.jobs import (
    check,
    gaps,
    holds,
    troubles,
    write,
)

BROKEN_PAIR = ("peft==0.17.1", "transformers==5.0.0")
UNCOUNTED = "processes=? nodes=? distributed=?"
SINGLE = "processes=1 nodes=1 distributed=none"


def launch_in(text):
    return read_shell_script(text, "job.sh", is_local=False)


@pytest.mark.parametrize(
    ("text", "launcher", "script"),
    [
        ("accelerate launch t.py \\\n  --bf16 \\", "accelerate", "t.py"),
        ('export RUN="A=1 accelerate launch"\nOPTS="--wait=60"\nsrun $OPTS bash -c "$RUN t.py"', "accelerate", "t.py"),
        ('RUN=(torchrun --nproc_per_node 2)\n"${RUN[@]}" t.py', "torchrun", "t.py"),
        ("read -r -d '' words <<END\nsome.train --bf16\nEND\ndeepspeed --module $words", "deepspeed", "some/train.py"),
        ("sbatch <<END\n#!/bin/sh\ntorchrun t.py\nEND", "torchrun", "t.py"),
        ("sbatch -N 2 --wrap 'torchrun t.py'", "torchrun", "t.py"),
        ("sbatch --wrap='torchrun t.py'", "torchrun", "t.py"),
        ("bash -euo pipefail -c 'torchrun t.py'", "torchrun", "t.py"),
        ("$ python3 -um some.train", "python", "some/train.py"),
        ("srun $OPTIONS --label python t.py", "python", "t.py"),
        ("mpirun --mca btl tcp -np 2 -x A=1 python t.py", "python", "t.py"),
        ("nsys profile -o trace torchrun t.py", "torchrun", "t.py"),
        ("python submit.py --gpus 8 -- accelerate launch t.py", "accelerate", "t.py"),
        ("torchrun --no-python python -u t.py", "torchrun", "t.py"),
        ("python -m envdoctor run --timeout 9 -- torchrun t.py", "torchrun", "t.py"),
        ("$LAUNCHER t.py --bf16", "other", "t.py"),
        ("echo python no.py\nwhich python\npip install deepspeed\npython t.py", "python", "t.py"),
        (
            "python prepare_train_data.py --a 1 --b 2\npython t.py --learning_rate 1\npython merge_lora.py",
            "python",
            "t.py",
        ),
        ("python download.py\nxtuner train config.py", "other", None),
        ("MODE=b\nif [ $MODE = a ]; then deepspeed train_a.py; else torchrun train_b.py; fi", "torchrun", "train_b.py"),
        ("if [ -f x ]; then deepspeed train_a.py; else torchrun train_b.py; fi", "other", None),
        ("deepspeed --module $(pick)", "deepspeed", None),
    ],
)
def test_the_launch_of_a_script(text, launcher, script):
    launch = launch_in(text)
    assert (launch.launcher, launch.script) == (launcher, script)


@pytest.mark.parametrize(
    "line",
    [
        "python -m some.train",
        "python -um some.train",
        "torchrun -m some.train",
        "torchrun --nproc_per_node 2 --module some.train",
        "accelerate launch --module some.train",
        "deepspeed --module some.train",
        "uv run --module some.train",
        "python -m torch.distributed.run --module some.train",
        "torchrun --no-python python -m some.train",
        "torchrun --no-python accelerate launch --module some.train",
        "$LAUNCHER -m some.train",
    ],
)
def test_a_launch_of_a_module_says_so(line):
    launch = launch_in(line)
    assert launch.script == "some/train.py"
    assert launch.runs_module


@pytest.mark.parametrize(
    "line", ["python t.py -m x", "torchrun t.py --module x", "python -m torch.distributed.run t.py", "uv run t.py -m x"]
)
def test_a_launch_of_a_script_runs_no_module(line):
    assert not launch_in(line).runs_module


def test_windows_line_ends():
    Path("job.sh").write_bytes(b"N=2\r\ntorchrun --nproc_per_node $N \\\r\n  t.py\r\n")
    holds(check(job="job.sh"), "processes=2")


def test_of_launches_that_exclude_each_other_only_what_they_share_is_known():
    line = "torchrun --nproc_per_node {} train.py --bf16 {}"
    launch = launch_in(f"if [ -f x ]; then {line.format(2, '--deepspeed z.json')}; else {line.format(4, '')}; fi")
    assert list(launch.arguments) == ["bf16"]
    assert "$" in launch.flags["nproc_per_node"].value
    assert launch.hides_arguments


def test_a_second_training_is_named_as_unread():
    answer = check(job=write("job.sh", "python train_a.py\npython train_b.py"))
    assert "several training runs in job.sh; only the one that runs train_a.py was read" in gaps(answer)


def test_a_training_without_a_script_is_not_named_by_one():
    launch = launch_in("trl sft --model_name_or_path m\npython train_b.py")
    assert launch.gaps == ("There are several training runs in job.sh; only one of them was read",)


def test_a_config_that_the_script_writes_is_not_read_from_the_disk():
    write("a.yaml", "distributed_type: FSDP\nnum_processes: 8")
    answer = check(job=write("job.sh", "sed s/8/2/ template > a.yaml\naccelerate launch --config_file a.yaml t.py"))
    holds(answer, "processes=? distributed=?")
    assert "a.yaml" in gaps(answer)


def test_a_default_gives_way_to_envdoctors_own_variable_only_on_this_machine(monkeypatch):
    monkeypatch.setenv("GPUS", "2")
    script = write("job.sh", "torchrun --nproc_per_node ${GPUS:-8} t.py")
    assert read_job([script], [], Job(), is_local=True).job.facts["processes"] == 2
    assert read_job([script], [], Job(), is_local=False).job.facts["processes"] == 8


@pytest.mark.parametrize(
    ("line", "facts"),
    [
        ("python plain.py", SINGLE),
        ("python plain.py --num_gpus 1", SINGLE),
        ("python -m plain", SINGLE),
        ("python -m verl.trainer.main_ppo trainer.nnodes=4", UNCOUNTED),
        ("python -m installed.somewhere", UNCOUNTED),
        ("python plain.py --trainer.devices 4", UNCOUNTED),
        ("python plain.py --actor_num_gpus_per_node $N", UNCOUNTED),
        ("ray job submit --runtime-env env.yaml -- python plain.py", UNCOUNTED),
        ("mpirun -np 4 python plain.py", UNCOUNTED),
        ("python plain.py -- source workers.sh \\&\\& python plain.py", UNCOUNTED),
        ("horovodrun -np 4 python plain.py", UNCOUNTED),
        ("srun $OPTIONS python plain.py", UNCOUNTED),
        ("WORLD_SIZE=8 RANK=0 python plain.py", UNCOUNTED),
        ("$LAUNCHER plain.py", UNCOUNTED),
        ('torchrun --nproc_per_node 2 plain.py "$@"', "processes=2 distributed=?"),
        ("torchrun --nproc_per_node 2 plain.py --do_train $EXTRA_ARGS", "processes=2 distributed=?"),
        ("torchrun --nproc_per_node 2 --no-python python plain.py", "processes=2 distributed=ddp"),
        ("xtuner train --use_ray true", UNCOUNTED),
        ("USE_RAY=1 NPROC_PER_NODE=1 llamafactory-cli train lf.yaml", UNCOUNTED),
        ("FORCE_TORCHRUN=1 llamafactory-cli train lf.yaml", "processes=? distributed=?"),
        ("FORCE_TORCHRUN=1 NNODES=2 NPROC_PER_NODE=4 llamafactory-cli train lf.yaml", "processes=8 nodes=2"),
        ("NPROC_PER_NODE=4\nllamafactory-cli train lf.yaml", "processes=?"),
        ("CUDA_VISIBLE_DEVICES=0 NPROC_PER_NODE=4 llamafactory-cli train lf.yaml", SINGLE),
    ],
)
def test_how_many_processes_a_command_starts(line, facts):
    write("plain.py", "import torch")
    write("lf.yaml", "finetuning_type: full")
    holds(check(job=write("job.sh", line)), facts)


@pytest.mark.parametrize(
    "code",
    [
        "import ray",
        "from lightning.pytorch import Trainer",
        "import torch.multiprocessing as mp\nmp.spawn(main, nprocs=4)",
        "from accelerate import notebook_launcher\nnotebook_launcher(main)",
        "dist.init_process_group('nccl')\nmp.Process(target=main).start()",
        "subprocess.run(['torchrun', 'worker.py'])",
    ],
)
def test_a_script_that_starts_its_own_workers_is_not_one_process(code):
    holds(check(command=["python", write("t.py", code)]), UNCOUNTED)


@pytest.mark.parametrize(
    ("text", "gap"),
    [
        ("xtuner train --model m", "`xtuner train` is not a launcher"),
        ("litgpt finetune_lora m", "`litgpt finetune_lora` is not a launcher"),
        ("make all", "found no command in job.sh"),
        ("python 'train.py", "line 1: the quote ' is never closed"),
        ("python t.py\nif then fi )", "line 2"),
        ("bash job.sh\n" * 100, "more scripts than envdoctor follows"),
        ("bash gone.sh", "cannot read gone.sh"),
    ],
)
def test_the_stack_is_judged_though_the_script_is_not_understood(text, gap):
    script = write("job.sh", text)
    assert check(job=script).verdict == "incomplete"
    answer = check(*BROKEN_PAIR, job=script)
    assert answer.verdict == "broken"
    assert gap in gaps(answer)


@pytest.mark.parametrize("command", ["make all", "python 'x", "python -", "./start --now"])
def test_the_stack_is_judged_though_the_command_is_not_understood(command):
    answer = check(*BROKEN_PAIR, command=command)
    assert answer.verdict == "broken"
    assert "not read in full" in gaps(answer)


@pytest.mark.parametrize("flags", ["--num_gpus 2", "--include localhost:0,1"])
def test_deepspeed_disregards_the_visible_gpus_when_it_is_told_which(flags):
    line = f"CUDA_VISIBLE_DEVICES=0 deepspeed {flags} t.py"
    assert "more-processes-than-gpus" not in troubles(check(command=line))
    assert "more-processes-than-gpus" in troubles(
        check(command="CUDA_VISIBLE_DEVICES=0 torchrun --nproc_per_node 2 t.py")
    )


def test_no_file_passes_for_the_command_line():
    write("the launch command", "#!/bin/sh\n/opt/env/bin/python t.py")
    for paths, command in ((["the launch command"], []), ([], ["bash", "the launch command"])):
        assert read_job(paths, command, Job(), is_local=False).launch.source == Source("file", "the launch command")


def test_two_models_are_refused():
    files = [write(f"{name}/config.json", f'{{"model_type": "{name}"}}') for name in ("llama", "gpt2")]
    with pytest.raises(EnvdoctorError, match="are different models"):
        check(job=files)


def test_a_notebooks_launch_behind_a_line_that_is_not_understood_is_a_gap():
    cells = [{"cell_type": "code", "source": "!echo it's\n!torchrun t.py\nimport torch"}]
    assert "never closed" in gaps(check(job=write("t.ipynb", json.dumps({"cells": cells}))))
