"""The probes try what the job's script imports, so a broken library that it never loads does not refuse it."""

import json
import sys

import pytest

from envdoctor.model.environment import TRAINER, Environment
from envdoctor.model.job import Job
from envdoctor.model.source import Source
from envdoctor.probing.plan import plan
from tests.support.cli import problems, run, statuses

slow = pytest.mark.slow
BROKEN_PEFT = """\
import sys

class Broken:
    def find_spec(self, name, path=None, target=None):
        if name == "peft.tuners":
            raise RuntimeError("this peft is broken")

sys.meta_path.insert(0, Broken())
"""
TORCH_ALONE = "import torch\nprint('trained', torch.ones(1).sum().item())\n"
OWN_LOOP = """\
import torch
from transformers import AutoModelForCausalLM
model = AutoModelForCausalLM.from_pretrained("base")
model(torch.ones(1, 4).long()).logits.sum().backward()
"""
WITH_TRAINER = "from transformers import Trainer, TrainingArguments\nTrainer(args=TrainingArguments('out')).train()\n"
TWO_RANKS = ["torchrun", "--nproc_per_node=2", "train.py"]


@pytest.fixture
def beside_a_broken_peft(tmp_path):
    def options(script):
        (tmp_path / "hook").mkdir()
        (tmp_path / "hook" / "sitecustomize.py").write_text(BROKEN_PEFT)
        (tmp_path / "train.py").write_text(script)
        return {"cwd": tmp_path, "PYTHONPATH": tmp_path / "hook"}

    return options


def checked(command, options):
    arguments = ["--python", sys.executable, "--set", "distributed=ddp", "--format", "json"]
    return json.loads(run("check", *arguments, "--", *command, **options).stdout)


@slow
def test_a_script_that_imports_only_torch_is_started(beside_a_broken_peft):
    done = run("run", "--", sys.executable, "train.py", **beside_a_broken_peft(TORCH_ALONE))
    assert (done.returncode, done.stdout) == (0, "trained 1.0\n"), done.stderr
    assert "peft" not in done.stderr


@slow
def test_its_ranks_are_rehearsed_in_torch_alone(beside_a_broken_peft):
    answer = checked(TWO_RANKS, beside_a_broken_peft(TORCH_ALONE))
    assert problems(answer) == {}
    assert answer["probes"][-1]["detail"] == "a small network in torch alone, fp32; DDP on 2 gloo ranks"


@slow
def test_a_script_with_its_own_loop_is_rehearsed_without_the_trainer(beside_a_broken_peft):
    answer = checked(TWO_RANKS, beside_a_broken_peft(OWN_LOOP))
    assert "error" not in problems(answer).values()
    assert set(statuses(answer).values()) == {"passed"}
    assert "full fine-tuning, fp32; DDP on 2 gloo ranks" in answer["probes"][-1]["detail"]


@slow
def test_the_trainer_imports_peft_so_its_script_is_refused(beside_a_broken_peft):
    done = run("run", "--", sys.executable, "train.py", **beside_a_broken_peft(WITH_TRAINER))
    assert done.returncode == 125
    assert "this peft is broken" in done.stderr


@pytest.mark.parametrize(
    ("imports", "facts", "needed", "optional"),
    [
        ({}, {}, "unscale eval checkpoint job", ""),
        ({"not_imported": ("transformers", TRAINER, "peft")}, {}, "job", ""),
        ({"not_imported": (TRAINER,)}, {}, "eval job", ""),
        ({"maybe_imported": (TRAINER,)}, {}, "eval", "unscale checkpoint job"),
        ({"maybe_imported": ("transformers", TRAINER)}, {}, "", "unscale eval checkpoint job"),
        ({}, {"framework": "torchtune"}, "", "unscale eval checkpoint job"),
        ({}, {"framework": "other"}, "eval", "unscale checkpoint job"),
    ],
)
def test_which_probes_a_job_needs(imports, facts, needed, optional):
    job = Job.stated_by(Source("other", "the test"), {"precision": "fp16", "peft": "none", **facts})
    probes = plan(Environment(packages_complete=True, **imports), job, ())
    assert [probe.name for probe in probes if probe.needed] == ["imports", "device", "backward", *needed.split()]
    assert [probe.name for probe in probes if not probe.needed] == optional.split()
